package extapi_test

import (
	"testing"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// The public constants are written out, so that their documentation shows a value.
func TestPublicConstantsAreTheAgents(t *testing.T) {
	// The upper half is for the meters of API.Punt.
	if want := cookie.ObjectNumbers/2 - 1; bridge.MaxNumber != want {
		t.Errorf("bridge.MaxNumber is %d, want %d", bridge.MaxNumber, want)
	}
	for public, want := range map[extensions.Stage]string{
		extensions.Egress: pipeline.StageEgress, extensions.Ingress: pipeline.StageIngress,
		extensions.Accepted: pipeline.StageAccepted, extensions.Dropped: pipeline.StageDropped,
	} {
		if string(public) != want {
			t.Errorf("the pipeline calls the stage %q %q", public, want)
		}
	}
}
