{{- if eq (include "loadline.classCreator" .) "chart" }}
{{- $found := lookup "gateway.networking.k8s.io/v1" "GatewayClass" "" "loadline" }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $found }}
{{- /* Helm would fail on a class that someone else has made. */}}
{{- if or (not $found) (and (eq $release .Release.Name) (eq $namespace .Release.Namespace)) }}
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: loadline
  labels: {{- include "loadline.labels" . | nindent 4 }}
spec:
  controllerName: loadline.io/gateway
{{- end }}
{{- end }}
