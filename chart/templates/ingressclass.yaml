{{- if include "loadline.servesIngresses" . }}
{{- $values := .Values.ingress | default dict }}
{{- $found := lookup "networking.k8s.io/v1" "IngressClass" "" "loadline" }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $found }}
{{- /* Helm would fail on a class that someone else has made. */}}
{{- if or (not $found) (and (eq $release .Release.Name) (eq $namespace .Release.Namespace)) }}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: loadline
  labels: {{- include "loadline.labels" . | nindent 4 }}
  {{- if or $values.default $values.annotations }}
  annotations:
    {{- if $values.default }}
    ingressclass.kubernetes.io/is-default-class: "true"
    {{- end }}
    {{- range $key, $value := $values.annotations }}
    {{- /* Helm would print a large number with an exponent. */}}
    {{ quote $key }}: {{ kindIs "float64" $value | ternary (int64 $value) $value | quote }}
    {{- end }}
  {{- end }}
spec:
  controller: loadline.io/ingress
{{- end }}
{{- end }}
