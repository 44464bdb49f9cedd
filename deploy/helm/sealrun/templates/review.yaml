{{- if .Values.review.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-review
  labels: {{- include "sealrun.labels" . | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "sealrun.labels" . | nindent 6 }}
      app.kubernetes.io/component: review
  template:
    metadata:
      labels:
        {{- include "sealrun.labels" . | nindent 8 }}
        app.kubernetes.io/component: review
    spec:
      {{- include "sealrun.pod" . | nindent 6 }}
      containers:
        - name: review
          {{- include "sealrun.container" . | nindent 10 }}
          args:
            - serve
            - --host
            - 0.0.0.0
            {{- with .Values.review.publicUrl }}
            - {{ print "--public-url=" . | quote }}
            {{- end }}
            {{- with .Values.review.userHeader }}
            - {{ print "--user-header=" . | quote }}
            {{- end }}
            {{- with .Values.review.temporalUi }}
            - {{ print "--temporal-ui=" . | quote }}
            {{- end }}
          env:
            {{- include "sealrun.env" . | nindent 12 }}
            - {name: SEALRUN_TOKEN_FILE, value: /run/secrets/sealrun/review-token}
          envFrom: {{ include "sealrun.envFrom" (list .Values.secrets.services) }}
          ports:
            - {name: http, containerPort: 8377}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.review.resources }}
          volumeMounts: {{- include "sealrun.mounts" . | nindent 12 }}
      volumes:
        {{- include "sealrun.volumes" (dict "root" . "keys" (list "payload-key" "review-token")) | nindent 8 }}
        - {name: state, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-review
  labels: {{- include "sealrun.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "sealrun.labels" . | nindent 4 }}
    app.kubernetes.io/component: review
  ports:
    - {name: http, port: 8377, targetPort: http}
{{- end }}
