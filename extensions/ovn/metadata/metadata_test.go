package metadata

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/l2agent/l2agent/extensions/nova"
	"github.com/l2agent/l2agent/extensions/ovn"
)

func TestAgentIDIsThePythonAgents(t *testing.T) {
	for chassis, want := range map[string][2]string{
		"hv1":                                  {"a7dc6e11-ec68-5dbe-8524-f0ebe596d985", "178fea69-71be-5d97-9749-1c3a5ed0e586"},
		"a55c8d85-2071-4452-92cb-95d15c29bde7": {"62e29a01-a0ac-55c9-b4ec-e223d5c90853", "e0ecd042-8455-5aec-906f-75a38c7450bf"},
	} {
		if got := [2]string{metadataAgent.id(chassis), neutronAgent.id(chassis)}; got != want {
			t.Errorf("%s: got %s, want %s", chassis, got, want)
		}
	}
}

func TestHeartbeatsAreSpread(t *testing.T) {
	for downTime, limit := range map[time.Duration]time.Duration{75 * time.Second: 10 * time.Second, 6 * time.Second: 2 * time.Second} {
		quarters := map[time.Duration]bool{}
		for range 1000 {
			quarters[answerDelay(downTime)*4/(limit+1)] = true
		}
		if fmt.Sprint(quarters) != "map[0s:true 1ns:true 2ns:true 3ns:true]" {
			t.Errorf("with %v, the answers fall in these quarters of %v: %v", downTime, limit, quarters)
		}
	}
}

func TestBothWindowsSlide(t *testing.T) {
	limits := &rateSettings{base: rateLimit{6, time.Minute}, burst: rateLimit{3, time.Second}}
	var m requestCount
	start := time.Unix(1e9, 0)
	for _, step := range []struct {
		at       time.Duration
		admitted string
	}{{0, "yyyn"}, {1100 * time.Millisecond, "n"}, {5 * time.Second, "yn"}, {61 * time.Second, "n"}, {110 * time.Second, "yy"}, {time.Hour, "yyyn"}} {
		for i, want := range step.admitted {
			if got := m.admit(limits, start.Add(step.at)); got != (want == 'y') {
				t.Errorf("request %d at %v: admitted is %t", i+1, step.at, got)
			}
		}
	}
}

// Were a failure reported after the success that followed it, the agent would stay degraded.
func TestNovasHealthIsReportedInOrder(t *testing.T) {
	var reports []error
	p := &problem{report: func(err error) { runtime.Gosched(); reports = append(reports, err) }}
	var requests sync.WaitGroup
	for range 200 {
		requests.Go(func() { p.set(errNovaDown) })
		requests.Go(func() { p.set(nil) })
	}
	requests.Wait()
	p.set(nil)
	for i, err := range reports {
		if (err != nil) != (i%2 == 0) || len(reports)%2 != 0 {
			t.Fatalf("report %d of %d is %v", i+1, len(reports), err)
		}
	}
}

func TestOddRows(t *testing.T) {
	var d directory
	d.setChassis("here")
	d.setNetwork("dp", "net")
	add := func(row bindingRow) {
		row.Datapath = "dp"
		d.setPort(ovn.Event[bindingRow]{UUID: ovn.UUID(row.LogicalPort), New: &row})
	}
	s := &settings{listen4: netip.MustParseAddr("198.51.100.254"), pinNeighbours: true}
	add(bindingRow{LogicalPort: "a", Chassis: "here", MAC: []string{"02:00:00:00:00:0a 192.0.2.10 nonsense"}})
	// An allowed address pair with another port's MAC must not take that port's link-local address.
	add(bindingRow{LogicalPort: "b", Chassis: "here", MAC: []string{"02:00:00:00:00:0a", "02:00:00:00:00:0b 192.0.2.11", "unknown"}})
	add(bindingRow{LogicalPort: "metal", Type: "external", Chassis: "here", MAC: []string{"02:00:00:00:00:0c 192.0.2.12"}})
	add(bindingRow{LogicalPort: "vip", Type: "virtual", Chassis: "here", MAC: []string{"02:00:00:00:00:0d 192.0.2.13"}})
	add(bindingRow{LogicalPort: "health", Type: "localport", Owner: "network:distributed", Device: "ovn-lb-hm-1", MAC: []string{"02:00:00:00:00:01"}})
	if _, err := d.plan("net", s, false); !errors.Is(err, errNoMetadataPort) {
		t.Errorf("with only a health check's port: %v", err)
	}
	add(bindingRow{LogicalPort: "meta", Type: "localport", Device: "ovnmeta-net", MAC: []string{"02:00:00:00:00:02"}, CIDRs: "bad 192.0.2.2/24 2001:db8::2/64"})
	p, err := d.plan("net", s, false)
	if got := fmt.Sprint(p.port, p.addresses, len(p.pins), err); got != "meta[192.0.2.2/24 198.51.100.254/32] 3 <nil>" {
		t.Errorf("plan: %s", got)
	}
	for address, want := range map[string]ovn.UUID{"192.0.2.10": "a", "fe80::ff:fe00:a": "a", "192.0.2.11": "b", "192.0.2.12": "metal", "192.0.2.13": "", "192.0.2.1": ""} {
		if p, _, refused := d.owner("net", netip.MustParseAddr(address)); (refused == nil) != (want != "") || refused == nil && p.id != want {
			t.Errorf("%s: got %v and %v, want %q", address, p, refused, want)
		}
	}
	for _, name := range []string{"neutron-../x", "neutron-", "other"} {
		if id := (&datapathRow{Name: name}).network(); id != "" {
			t.Errorf("the switch %s is taken for network %s", name, id)
		}
	}
	if (nova.Identity{Instance: "a\r\nX-Tenant-ID: b"}).Valid() {
		t.Error("a device id may hold a line break")
	}
}

func TestREADMEHasEveryOption(t *testing.T) {
	text, err := os.ReadFile("README.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, o := range new(settings).options() {
		_, rest, found := strings.Cut(string(text), "| `"+o.Name+"` |")
		if row, _, _ := strings.Cut(rest, "\n"); !found || o.Default != "" && !strings.HasPrefix(row, " `"+o.Default+"` |") {
			t.Errorf("README.md lacks %s, or its default %q", o.Name, o.Default)
		}
	}
}
