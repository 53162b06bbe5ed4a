apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gemmwise
resources:
  - namespace.yaml
  - service.yaml
  - workers.yaml
# No images are published. Build and push your own, and name them here.
images:
  - name: gemmwise-service
    newName: registry.example.com/gemmwise-service
    newTag: 0.2.0
  - name: gemmwise-worker
    newName: registry.example.com/gemmwise-worker
    newTag: 0.2.0
