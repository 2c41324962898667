# Set the image (twice) and the two URLs, and make the Secrets `hybrid-service` and `hybrid-job-secrets`.
# docs/service.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: hybrid
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Whoever can make a pod can mount any Secret of its namespace, so the jobs have one of their own.
apiVersion: v1
kind: Namespace
metadata:
  name: hybrid-jobs
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: hybrid-service, namespace: hybrid }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: hybrid-service, namespace: hybrid-jobs }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, create, delete] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: hybrid-service, namespace: hybrid-jobs }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hybrid-service }
subjects:
  - { kind: ServiceAccount, name: hybrid-service, namespace: hybrid }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: hybrid-service, namespace: hybrid }
data:
  clusters.toml: |
    [main]
    type = "kubernetes"
    namespace = "hybrid-jobs"
    image = "hybrid-source"
    secret = "hybrid-job-secrets"
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: hybrid-service, namespace: hybrid }
spec:
  # One leads and one stands by. Only the leader is ready, so an update must not wait for a second that is.
  replicas: 2
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: hybrid-service }
  template:
    metadata:
      labels: { app: hybrid-service }
    spec:
      serviceAccountName: hybrid-service
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: service
          image: hybrid-source
          args:
            - --store=s3://my-service-bucket/hybrid
            - --checkpoints=s3://my-jobs-bucket/checkpoints
            - --home=/home/service
            - --secrets=/secrets
            - --clusters=/config/clusters.toml
            - --listen=0.0.0.0:8640
            - --log-format=json
          envFrom:
            - secretRef: { name: hybrid-service }
          ports:
            - { name: http, containerPort: 8640 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          resources:
            requests: { cpu: 200m, memory: 512M }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: home, mountPath: /home/service }
            - { name: tmp, mountPath: /tmp }
            - { name: secrets, mountPath: /secrets, readOnly: true }
            - { name: config, mountPath: /config, readOnly: true }
      volumes:
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - { name: secrets, secret: { secretName: hybrid-job-secrets } }
        - { name: config, configMap: { name: hybrid-service } }
---
apiVersion: v1
kind: Service
metadata: { name: hybrid-service, namespace: hybrid }
spec:
  selector: { app: hybrid-service }
  ports:
    - { name: http, port: 8640, targetPort: http }
