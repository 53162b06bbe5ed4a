# A StatefulSet, so that a worker keeps its name and its unsent results when its pod is replaced.
# For several GPU models, make a copy for each, with a nodeSelector.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gemmwise-worker
spec:
  replicas: 2
  serviceName: gemmwise-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: gemmwise, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gemmwise, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Time to send the last results and hand the lease back.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: gemmwise-worker
          args: [worker, --name, $(POD_NAME)]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: GEMMWISE_URL
              value: http://gemmwise:8000
            - name: GEMMWISE_TOKEN
              valueFrom:
                secretKeyRef: {name: gemmwise-worker, key: token}
          resources:
            requests: {cpu: "8", memory: 32Gi}
            # A whole GPU or MIG slice: timings from a time-sliced one are worthless.
            limits: {memory: 32Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spool, mountPath: /data}
            # Triton and Inductor keep compiled kernels in these.
            - {name: home, mountPath: /home/gemmwise}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: spool
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: gemmwise-worker
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: gemmwise, app.kubernetes.io/component: worker}
