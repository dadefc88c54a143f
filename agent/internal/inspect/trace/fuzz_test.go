package trace

import (
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/testlab"
)

const sampleTrace = `Flow: tcp,in_port=1

bridge("br-int")
----------------
 0. in_port=1, priority 9, cookie 0x5
    output:2

bridge("br-tun")
----------------
 0. tcp, priority 1
    group:1
     -> using bucket 0
    bucket 0
            ct(table=72,zone=1)
             -> A clone of the packet is forked to recirculate. The forked pipeline will be resumed at table 72.
 2. No match.
    drop

Final flow: unchanged
Datapath actions: ct(zone=1),clone(3,tnl_push(tnl_port(4)),5),recirc(0x1)

Initial flow: nw_src=192.0.2.9
Flow: recirc_id=0x1,ct_state=new|trk,eth,tcp,nw_src=192.0.2.1,tp_src=1,tp_dst=80
`

func FuzzTraceOutput(f *testing.F) {
	f.Add(sampleTrace)
	f.Add("dummy@ovs-dummy: hit:0 missed:0\n  br-int:\n    a1 1/2: (dummy)\n")
	f.Fuzz(func(t *testing.T, text string) {
		testlab.BoundAllocations(t, len(text))
		datapathPorts(text, "br-int")
		p, err := parse(text)
		if err != nil {
			return
		}
		// Whoever follows the parents must come to an end.
		earlier := set.Of[*lookup](nil)
		for _, l := range p.lookups {
			if !earlier.Has(l.parent) {
				t.Fatalf("table %d comes before its parent", l.table)
			}
			earlier.Add(l)
		}
		for _, fork := range p.forks {
			if resumed := fork.resumed(packet{}); fork.from == nil || !strings.Contains(resumed, "ct_state=new|trk") {
				t.Errorf("the fork %+v resumes as %q", fork, resumed)
			}
		}
		for _, port := range datapathOutputs(p.datapath) {
			if strings.Trim(port, "+-0123456789") != "" {
				t.Errorf("%q is no port", port)
			}
		}
	})
}
