apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  labels: {{- include "sealrun.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "sealrun.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
  labels: {{- include "sealrun.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.workers.replicas }}
  {{- include "sealrun.worker" (dict "root" . "component" "worker") | nindent 2 }}
{{- range .Values.workspaces }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $.Release.Name }}-owner-{{ .name }}
  labels: {{- include "sealrun.labels" $ | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $.Release.Name }}-owner-{{ .name }}
  {{- include "sealrun.worker" (dict "root" $ "component" (print "owner-" .name) "workspace" .) | nindent 2 }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.state.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources: {requests: {storage: {{ $.Values.state.size | quote }}}}
{{- end }}
