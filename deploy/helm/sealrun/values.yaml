# Required: your build of deploy/Dockerfile.
image: ""
imagePullSecrets: []
# The image's UID build argument. This user must own the workspaces.
uid: 1000
serviceAccountName: default

temporal:
  address: "" # Required.
  namespace: default
  # A Secret with tls.crt and tls.key, for mTLS.
  clientCertificateSecret: ""
  # A Secret with ca.crt, for a server whose certificate is from your own authority.
  caSecret: ""

store: "" # Required: s3://bucket/prefix

# Names of existing Secrets.
secrets:
  # Contains payload-key (openssl rand -base64 32) and review-token (openssl rand -hex 32).
  keys: sealrun-keys
  # Variables for every pod: AWS_*, TEMPORAL_API_KEY.
  services: ""
  # Variables for workers only: the engines' API keys, and the variables in config.secrets.
  engines: ""

# Non-secret variables for every pod, such as AWS_DEFAULT_REGION, SEALRUN_TRACES or OTEL_*.
env: {}

# How long attempts may continue after SIGTERM. terminationGracePeriodSeconds is this plus 60.
drainSeconds: 600
# The workers' config.yaml, without `drain`.
config:
  slots: 4

# Each workspace gets one owner: the only worker that snapshots it and writes to it. Example:
#   - {name: app, path: /srv/app, claim: app-checkout}
workspaces: []
# Each owner's state volume, with its identity and the backups that `restore` needs.
state:
  size: 20Gi
  storageClassName: null

workers:
  # The number of workers besides the owners. They need no persistent state.
  replicas: 2
  resources:
    requests: {cpu: "2", memory: 4Gi}
    # 4 slots at the default max_memory (4 GiB), plus 1 GiB for the worker process.
    limits: {memory: 17Gi}
  nodeSelector: {}
  tolerations: []

review:
  enabled: true
  # The page's URL on your HTTPS ingress. If empty, the page works only through `kubectl port-forward`.
  publicUrl: ""
  userHeader: ""
  temporalUi: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# Blocks the metadata service, which has the node's cloud credentials. The cluster must enforce network policies.
blockCloudMetadata: true
