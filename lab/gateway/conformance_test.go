// Package gateway runs the upstream Gateway API conformance suite against Loadline. lab/conformance prepares the
// cluster, and gives the flags that depend on it.
package gateway

import (
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"
)

// No features are named here, so the suite reads them from the GatewayClass's status.
func TestConformance(t *testing.T) {
	options := conformance.DefaultOptions(t)
	options.GatewayClassName = "loadline"
	options.Implementation.Organization = "loadline"
	options.Implementation.Project = "loadline"
	options.Implementation.URL = "README.md"
	options.Implementation.Contact = []string{"CONTRIBUTING.md"}
	options.ConformanceProfiles = []suite.ConformanceProfileName{
		suite.GatewayHTTPConformanceProfileName,
		suite.GatewayGRPCConformanceProfileName,
		suite.GatewayTLSConformanceProfileName,
		suite.GatewayTCPConformanceProfileName,
		suite.GatewayUDPConformanceProfileName,
	}

	var finished atomic.Int64
	options.Hook = func(t *testing.T, test suite.ConformanceTest, _ *suite.ConformanceTestSuite) {
		finished.Add(1)
		// A feature that is missing from the status would otherwise look like a pass.
		if t.Skipped() && !slices.ContainsFunc(test.Features, isOptional) {
			t.Errorf("%s was skipped, but its features are all standard: %v", test.ShortName, test.Features)
		}
	}

	// The suite also reports on a run that was cut short, which must not replace the report of a whole one.
	if report := options.ReportOutputPath; report != "" {
		draft := filepath.Join(t.TempDir(), "report.yaml")
		options.ReportOutputPath = draft
		t.Cleanup(func() {
			if int(finished.Load()) == len(tests.ConformanceTests) {
				copyFile(t, draft, report)
			}
		})
	}

	conformance.RunConformanceWithOptions(t, options)
}

// isOptional reports whether a feature is experimental, or only for a service mesh.
func isOptional(name features.FeatureName) bool {
	return features.GetFeature(name).Channel == features.FeatureChannelExperimental ||
		features.SetsToNamesSet(features.MeshCoreFeatures, features.MeshExtendedFeatures).Has(name)
}

func copyFile(t *testing.T, from, to string) {
	content, err := os.ReadFile(from)
	if err == nil {
		err = os.WriteFile(to, content, 0o644)
	}
	if err != nil {
		t.Error(err)
	}
}
