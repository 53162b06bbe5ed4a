apiVersion: apps/v1
kind: Deployment
metadata:
  name: gemmwise
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: gemmwise, app.kubernetes.io/component: service}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gemmwise, app.kubernetes.io/component: service}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The service refuses to start without a token. This waits for the first, and is the place
        # to make it: kubectl exec ... -c await-token -- gemmwise token create admin --scope admin
        - name: await-token
          image: gemmwise-service
          command:
            - sh
            - -c
            - |
              trap exit TERM
              until gemmwise token list --json | grep -q '"revoked_at": null'; do sleep 5; done
          env: &database
            - name: GEMMWISE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: gemmwise-database, key: url}
          resources: &resources
            requests: {cpu: "1", memory: 1Gi}
            # A refit's process counts too.
            limits: {memory: 4Gi}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &scratch
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: service
          image: gemmwise-service
          env: *database
          resources: *resources
          securityContext: *restricted
          volumeMounts: *scratch
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          # Not /readyz: a restart would not mend the database.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          lifecycle:
            # Requests keep coming until the Service has dropped this pod.
            preStop:
              exec: {command: [sleep, "5"]}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: gemmwise
spec:
  selector: {app.kubernetes.io/name: gemmwise, app.kubernetes.io/component: service}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gemmwise
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gemmwise, app.kubernetes.io/component: service}
