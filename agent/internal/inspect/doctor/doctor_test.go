package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

// The switch sets its own limit by its load. The text is laid out as ovs-appctl prints it.
func TestAFullCacheIsAFault(t *testing.T) {
	const upcalls = "system@ovs-system:\n  flows         : (current %d) (avg 3) (max 9) (limit 1000)\n  dump duration : 1ms\n"
	for flows, want := range map[int]string{899: "", 900: "900 of 1000"} {
		var r report
		judgeCache(fmt.Sprintf(upcalls, flows), &r)
		if got := fmt.Sprint(r.findings); (len(r.findings) == 0) != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%d flows: got %s", flows, got)
		}
	}
}

func TestNoticesCannotCrowdOutAFault(t *testing.T) {
	var r report
	for range 2 * maxFindings {
		r.notice("meant", "")
	}
	r.fault("broken", "")
	got := r.worst()
	if len(got) != maxFindings+1 || got[0].Severity != control.Fault || got[maxFindings].Cause != "21 more" {
		t.Errorf("got %+v", got)
	}
}
