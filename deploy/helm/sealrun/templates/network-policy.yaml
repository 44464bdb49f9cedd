{{- if .Values.blockCloudMetadata }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-no-cloud-metadata
  labels: {{- include "sealrun.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "sealrun.labels" . | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.169.254/32]}
        - ipBlock: {cidr: "::/0", except: ["fd00:ec2::254/128"]}
    # Allow DNS, which some clouds serve at the metadata address.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}
