{{- define "sealrun.labels" -}}
app.kubernetes.io/name: sealrun
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sealrun.config" -}}
{{ toYaml (merge (dict "drain" (int .Values.drainSeconds)) .Values.config) }}
{{- end }}

{{- define "sealrun.pod" -}}
serviceAccountName: {{ .Values.serviceAccountName | quote }}
automountServiceAccountToken: false
# Service links would set SEALRUN_* and TEMPORAL_* variables.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int .Values.uid }}
  fsGroup: {{ int .Values.uid }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "sealrun.container" -}}
image: {{ .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "sealrun.env" -}}
- {name: TEMPORAL_ADDRESS, value: {{ .Values.temporal.address | quote }}}
- {name: TEMPORAL_NAMESPACE, value: {{ .Values.temporal.namespace | quote }}}
- {name: SEALRUN_STORE, value: {{ .Values.store | quote }}}
- {name: SEALRUN_KEY_FILE, value: /run/secrets/sealrun/payload-key}
{{- if .Values.temporal.clientCertificateSecret }}
- {name: TEMPORAL_TLS_CLIENT_CERT_PATH, value: /run/secrets/sealrun/tls.crt}
- {name: TEMPORAL_TLS_CLIENT_KEY_PATH, value: /run/secrets/sealrun/tls.key}
{{- end }}
{{- if .Values.temporal.caSecret }}
- {name: TEMPORAL_TLS_SERVER_CA_CERT_PATH, value: /run/secrets/sealrun/ca.crt}
{{- end }}
{{- range $name, $value := .Values.env }}
- {name: {{ $name | quote }}, value: {{ $value | quote }}}
{{- end }}
{{- end }}

{{/* Takes a list of Secret names. Empty names are skipped. */}}
{{- define "sealrun.envFrom" -}}
{{- $sources := list }}
{{- range compact . }}{{ $sources = append $sources (dict "secretRef" (dict "name" .)) }}{{ end }}
{{- toJson $sources }}
{{- end }}

{{- define "sealrun.mounts" -}}
- {name: state, mountPath: /var/lib/sealrun}
- {name: home, mountPath: /home/sealrun}
- {name: tmp, mountPath: /tmp}
- {name: secrets, mountPath: /run/secrets/sealrun, readOnly: true}
{{- end }}

{{/* Takes `root`, and the `keys` of the Secret that this pod needs. */}}
{{- define "sealrun.volumes" -}}
- {name: home, emptyDir: {}}
- {name: tmp, emptyDir: {}}
- name: secrets
  projected:
    defaultMode: 288 # 0440
    sources:
      - secret:
          name: {{ .root.Values.secrets.keys | quote }}
          items:
            {{- range .keys }}
            - {key: {{ . }}, path: {{ . }}}
            {{- end }}
      {{- with .root.Values.temporal.clientCertificateSecret }}
      - secret:
          name: {{ . | quote }}
          items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
      {{- end }}
      {{- with .root.Values.temporal.caSecret }}
      - secret:
          name: {{ . | quote }}
          items: [{key: ca.crt, path: ca.crt}]
      {{- end }}
{{- end }}

{{/* A worker's selector and pod. Takes `root`, `component`, and for an owner its `workspace`. */}}
{{- define "sealrun.worker" -}}
{{- $values := .root.Values -}}
selector:
  matchLabels:
    {{- include "sealrun.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
template:
  metadata:
    labels:
      {{- include "sealrun.labels" .root | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
    annotations:
      checksum/config: {{ include "sealrun.config" .root | sha256sum | quote }}
      prometheus.io/scrape: "true"
      prometheus.io/port: "8379"
  spec:
    {{- include "sealrun.pod" .root | nindent 4 }}
    terminationGracePeriodSeconds: {{ add $values.drainSeconds 60 }}
    nodeSelector: {{ toJson $values.workers.nodeSelector }}
    tolerations: {{ toJson $values.workers.tolerations }}
    containers:
      - name: worker
        {{- include "sealrun.container" .root | nindent 8 }}
        args: [worker{{ with .workspace }}, --workspace, {{ .path | quote }}{{ end }}]
        env:
          {{- include "sealrun.env" .root | nindent 10 }}
          - {name: SEALRUN_CONFIG, value: /etc/sealrun/config.yaml}
        envFrom: {{ include "sealrun.envFrom" (list $values.secrets.services $values.secrets.engines) }}
        ports:
          - {name: health, containerPort: 8378}
          - {name: metrics, containerPort: 8379}
        # timeoutSeconds and failureThreshold are high, because a restart interrupts every running attempt.
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 10
          failureThreshold: 12
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          timeoutSeconds: 5
        resources: {{ toJson $values.workers.resources }}
        volumeMounts:
          {{- include "sealrun.mounts" .root | nindent 10 }}
          - {name: config, mountPath: /etc/sealrun, readOnly: true}
          {{- with .workspace }}
          - {name: workspace, mountPath: {{ .path | quote }}}
          {{- end }}
    volumes:
      {{- include "sealrun.volumes" (dict "root" .root "keys" (list "payload-key")) | nindent 6 }}
      - {name: config, configMap: {name: {{ .root.Release.Name }}-config}}
      {{- if .workspace }}
      - {name: workspace, persistentVolumeClaim: {claimName: {{ .workspace.claim | quote }}}}
      {{- else }}
      - {name: state, emptyDir: {}}
      {{- end }}
{{- end }}
