package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

// No test can have a switch lose packets at a given second. The texts are laid out as ovs-appctl prints them.
func TestOnlyPresentLossesAndAFullCacheAreFaults(t *testing.T) {
	const show = "system@ovs-system:\n  lookups: hit:900 missed:80 lost:%d\n  flows: 4\n"
	const upcalls = "system@ovs-system:\n  flows         : (current %d) (avg 3) (max 9) (limit 1000)\n  dump duration : 1ms\n"
	for _, c := range []struct {
		lostBefore, lostAfter, flows int
		want                         string
	}{
		{7, 7, 899, ""},
		{7, 0, 0, ""},
		{7, 10, 0, "has just lost 3 packets"},
		{0, 0, 900, "holds 900 flows of 1000"},
	} {
		var r report
		judgeDatapath(fmt.Sprintf(show, c.lostBefore), fmt.Sprintf(show, c.lostAfter), fmt.Sprintf(upcalls, c.flows), &r)
		if got := fmt.Sprint(r.findings); (len(r.findings) == 0) != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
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
