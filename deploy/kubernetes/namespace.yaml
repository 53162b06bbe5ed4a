apiVersion: v1
kind: Namespace
metadata:
  name: gemmwise
  labels:
    pod-security.kubernetes.io/enforce: restricted
