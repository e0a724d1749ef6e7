{{- if not .Values.tenant.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
rules:
  # Patching a Service is for its finalizers.
  - {apiGroups: [""], resources: [services], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  # For readiness gates, and to learn of a deletion ahead of the pod's EndpointSlice.
  - {apiGroups: [""], resources: [pods], verbs: [get, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - apiGroups: [loadline.io]
    resources: [addresspools, securitygroups, plans, projects, tlspolicies, privatelinks, sharedbalancers, bgppeers]
    verbs: [list, watch]
  - {apiGroups: [loadline.io], resources: [certificatepolicies], verbs: [list, watch]}
  - {apiGroups: [loadline.io], resources: [sharedbalancers/status, addresspools/status, balancers/status], verbs: [patch]}
  - apiGroups: [loadline.io]
    resources: [balancers, addressclaims]
    verbs: [list, watch, create, update, delete, deletecollection]
  {{- if .Values.kubelb.serve }}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [kubelb.k8c.io], resources: [addresses], verbs: [list, watch]}
  - {apiGroups: [kubelb.k8c.io], resources: [loadbalancers], verbs: [list, watch, patch]}
  - {apiGroups: [kubelb.k8c.io], resources: [loadbalancers/status], verbs: [patch]}
  {{- end }}
  {{- if or .Values.kubelb.installCRDs .Values.kubelb.generateServices }}
  - {apiGroups: [""], resources: [services], verbs: [create, delete]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, patch, deletecollection]}
  {{- end }}
  {{- if include "loadline.servesGateways" . }}
  - {apiGroups: [loadline.io], resources: [routepolicies], verbs: [list, watch]}
  - {apiGroups: [loadline.io], resources: [routepolicies/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces, configmaps], verbs: [list, watch]}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes,
                referencegrants, backendtlspolicies]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status, gateways/status, listenersets/status, httproutes/status, grpcroutes/status,
                tlsroutes/status, tcproutes/status, udproutes/status, backendtlspolicies/status]
    verbs: [patch]
  # For the Service of a Gateway that sets labels or annotations in spec.infrastructure.
  - {apiGroups: [""], resources: [services], verbs: [create, delete]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, patch, delete]}
  {{- end }}
  {{- if include "loadline.servesIngresses" . }}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses, ingressclasses], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}
  {{- end }}
  {{- if eq (include "loadline.classCreator" .) "leader" }}
  # To make the class once its kind is installed, and to delete it at an uninstall. RBAC can't limit a create by name.
  - {apiGroups: [gateway.networking.k8s.io], resources: [gatewayclasses], verbs: [create]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [gatewayclasses], resourceNames: [loadline], verbs: [delete]}
  {{- end }}
  {{- if .Values.webhook.enabled }}
  # To have its certificate trusted.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ .Release.Name }}-webhook]
    verbs: [get, patch]
  {{- end }}
  {{- if .Values.readSecrets }}
  # Only TLS and Opaque Secrets are asked for, but RBAC can't say so. Patching is for the finalizer of one in use.
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch, create, patch, delete, deletecollection]}
  # A pod that has handed over leaves its DaemonSet. Some clusters let only who may delete an object change its owner.
  # A list gives the watch of pods its start.
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $.Release.Name }}
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "loadline.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $.Release.Name }}}
subjects: [{kind: ServiceAccount, name: {{ $.Release.Name }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
{{- end }}
