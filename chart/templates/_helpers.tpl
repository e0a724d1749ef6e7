{{- define "loadline.selector" -}}
app.kubernetes.io/name: loadline
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "loadline.labels" -}}
{{ include "loadline.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "loadline.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What the DaemonSet's pods and the cleanup's have in common. */}}
{{- define "loadline.pod" -}}
serviceAccountName: {{ .Release.Name }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{/* Not empty if Gateway API is served. `helm upgrade --reuse-values` brings no default for a new value. */}}
{{- define "loadline.servesGateways" -}}
{{ if and (not .Values.tenant.enabled) (dig "enabled" true (.Values.gateway | default dict)) }}true{{ end }}
{{- end }}

{{/* Who creates the GatewayClass: the chart, or the leader if the cluster lacks that kind so far. */}}
{{- define "loadline.classCreator" -}}
{{ if include "loadline.servesGateways" . -}}
{{ .Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/GatewayClass" | ternary "chart" "leader" }}
{{- end }}
{{- end }}

{{/* Not empty if Ingresses are served. */}}
{{- define "loadline.servesIngresses" -}}
{{ if and (not .Values.tenant.enabled) (dig "enabled" true (.Values.ingress | default dict)) }}true{{ end }}
{{- end }}
