package standalone

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"
	"go.uber.org/goleak"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const base = `hosts:
  - {name: a, tunnel_ip: 198.51.100.1}
  - {name: b, tunnel_ip: 198.51.100.2}
  - {name: c, tunnel_ip: "2001:db8::3"}
networks:
  - {id: net, network_type: vxlan, segmentation_id: 100}
address_groups:
  - {id: office, addresses: [203.0.113.0/24]}
security_groups:
  - id: web
    rules:
      - {direction: ingress, remote_group_id: web}
      - {direction: egress, remote_address_group_id: office}
ports:
  - {id: 007, network_id: net, host: a, mac_address: "02:00:00:00:00:01", fixed_ips: [192.0.2.1], security_groups: [web]}
  - {id: no, network_id: net, host: b, mac_address: "02:00:00:00:00:02", fixed_ips: [192.0.2.2], security_groups: [web]}
  - {id: down, network_id: net, host: b, mac_address: "02:00:00:00:00:03", admin_state_up: no}
`

var (
	hostA = Options{Host: "A", LocalIP: netip.MustParseAddr("198.51.100.1")}
	hostB = netip.MustParseAddr("198.51.100.2")
)

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func put(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

type running struct {
	*Source
	t       *testing.T
	changes chan source.Change
	logged  *test.Hook
}

func start(t *testing.T, path string, kinds ...resource.Kind) running {
	log, hook := test.NewNullLogger()
	opts := hostA
	opts.Path = path
	s := running{New(opts, logrus.NewEntry(log)), t, make(chan source.Change, 100), hook}
	s.Subscribe(kinds...)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- s.Run(ctx, func(c source.Change) { s.changes <- c }) }()
	t.Cleanup(func() { cancel(); must(t, <-done) })
	return s
}

func (s running) expect(want source.Change) {
	s.t.Helper()
	select {
	case got := <-s.changes:
		equal(s.t, got, want)
	case <-time.After(10 * time.Second):
		s.t.Fatalf("no change; health is %+v", s.Health())
	}
}

func (s running) awaitProblem(part string) {
	s.t.Helper()
	for end := time.Now().Add(10 * time.Second); !strings.Contains(s.Health().Problem, part); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			s.t.Fatalf("health is %+v, want %q", s.Health(), part)
		}
	}
}

func TestAnswers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "n.yaml")
	s := start(t, path)
	s.awaitProblem("no such file")
	equal(t, s.Port("007").State, source.Pending)
	equal(t, s.Health().Ready || s.Remotes("net").Complete, false)

	put(t, path, base)
	s.expect(source.Change{All: true})
	mac1, mac2 := resource.MAC{2, 0, 0, 0, 0, 1}, resource.MAC{2, 0, 0, 0, 0, 2}
	equal(t, s.Port("007"), source.Binding{State: source.Bound, Port: resource.Port{
		ID: "007", NetworkID: "net", Segment: resource.Segment{Type: resource.VXLAN, ID: 100}, MAC: mac1,
		FixedIPs:     []resource.FixedIP{{Addr: netip.MustParseAddr("192.0.2.1")}},
		AdminStateUp: true, PortSecurity: true, SecurityGroups: []string{"web"},
	}, Related: resource.Related{Network: resource.Network{ID: "net"}}})
	for id, reason := range map[string]string{"no": `on host "b"`, "7": "no port with this id"} {
		if b := s.Port(id); b.State != source.Unbound || !strings.Contains(b.Reason, reason) {
			t.Errorf("port %s: %+v", id, b)
		}
	}
	group, _ := s.SecurityGroup("web")
	equal(t, group.Stateful && len(group.Rules) == 2, true)
	equal(t, s.Members("web"), []resource.AddressPair{
		{MAC: mac1, Prefix: netip.MustParsePrefix("192.0.2.1/32")}, {MAC: mac2, Prefix: netip.MustParsePrefix("192.0.2.2/32")},
	})
	equal(t, s.AddressGroup("office"), []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")})
	peers, complete := s.Peers(resource.VXLAN)
	equal(t, peers, []netip.Addr{hostB})
	equal(t, complete, true)
	equal(t, s.Remotes("net"), source.Remotes{
		Flood: []netip.Addr{hostB}, Complete: true,
		FDB: []source.FDBEntry{{MAC: mac2, IP: netip.MustParseAddr("192.0.2.2"), Endpoint: hostB}},
	})
}

func TestOnlyChangesAreNotified(t *testing.T) {
	path, text := filepath.Join(t.TempDir(), "n.yaml"), base
	put(t, path, text)
	s := start(t, path)
	s.expect(source.Change{All: true})
	s.Follow("007", "stray")
	for _, step := range []struct {
		old, next string
		want      source.Change
	}{
		{"203.0.113.0/24", "203.0.113.0/25", source.Change{AddressGroups: []string{"office"}}},
		{"direction: egress", "direction: egress, protocol: tcp", source.Change{SecurityGroups: []string{"web"}}},
		{"192.0.2.2]", "192.0.2.9]", source.Change{Members: []string{"web"}, Remotes: []string{"net"}}},
		{"100.2}", "100.7}", source.Change{Peers: true, Remotes: []string{"net"}}},
		{"id: down", "id: stray", source.Change{Ports: []string{"stray"}}},
		{"segmentation_id: 100", "segmentation_id: 101", source.Change{Ports: []string{"007"}}},
		{"id: net,", "id: net, name: x,", source.Change{}},
		{"101}", "101, admin_state_up: false}", source.Change{Ports: []string{"007"}, Remotes: []string{"net"}}},
	} {
		text = strings.Replace(text, step.old, step.next, 1)
		put(t, path, text)
		if !reflect.DeepEqual(step.want, source.Change{}) {
			s.expect(step.want)
		}
	}
	equal(t, s.Port("007").Port.AdminStateUp, false)
}

func TestLastGoodStateStays(t *testing.T) {
	dir := t.TempDir()
	head, ports, _ := strings.Cut(base, "ports:")
	put(t, dir+"/a.yaml", head)
	put(t, dir+"/b.YML", "ports:"+ports)
	for _, name := range []string{".a.yaml", "#a.yaml", "a.yaml~", "a.yaml.bak", "README"} {
		put(t, dir+"/"+name, "{")
	}
	s := start(t, dir)
	s.expect(source.Change{All: true})

	// A writer pauses where the file is valid, and meanwhile another file changes.
	f, err := os.Create(dir + "/b.YML")
	must(t, err)
	_, err = f.WriteString("ports: []\n")
	must(t, err)
	put(t, dir+"/a.yaml", head+"# touched\n")
	s.awaitProblem("being written")
	_, err = f.WriteString("prots: []\n")
	must(t, err)
	must(t, f.Close())
	s.awaitProblem("b.YML:2: \"prots\"")
	put(t, dir+"/a.yaml", head)
	put(t, dir+"/b.YML", "")
	s.awaitProblem("is empty")
	equal(t, s.Port("007").State, source.Bound)
	equal(t, s.Health().Ready, true)

	put(t, dir+"/b.YML", "ports:"+strings.Replace(ports, "id: 007,", "id: 007, device_owner: x,", 1))
	s.expect(source.Change{Ports: []string{"007"}})
	equal(t, s.Health(), source.Health{Ready: true, Dropped: 2})
	errorsLogged := 0
	for _, e := range s.logged.AllEntries() {
		if e.Level == logrus.ErrorLevel {
			errorsLogged++
		}
	}
	equal(t, errorsLogged, 2)

	must(t, os.Remove(dir+"/b.YML"))
	s.expect(source.Change{
		Ports: []string{"007"}, SecurityGroups: []string{"web"}, Members: []string{"web"},
		AddressGroups: []string{"office"}, Remotes: []string{"net"},
	})
	equal(t, s.Port("007").State, source.Unbound)
}

func TestSample(t *testing.T) {
	files, err := readFiles("../../../etc/network.yaml")
	must(t, err)
	m, err := parse(files)
	must(t, err)
	v := newView(m, Options{Host: "node1", LocalIP: hostA.LocalIP})
	equal(t, v.ports["gateway"].Segment, resource.Segment{Type: resource.VLAN, PhysicalNetwork: "physnet1", ID: 30})
	equal(t, len(v.groups["app"].Rules), 4)
	equal(t, v.mismatch, "")
}

// BenchmarkLoad reads 1,000 hosts, 500 networks, 2,000 local ports and 8,000 others.
func BenchmarkLoad(b *testing.B) {
	text := []byte("security_groups: [{id: g, rules: [{direction: ingress, remote_group_id: g}]}]\nhosts:\n")
	for i := range 1000 {
		text = fmt.Appendf(text, "  - {name: h%d, tunnel_ip: 198.18.%d.%d}\n", i, i/250, i%250+1)
	}
	text = append(text, "networks:\n"...)
	for i := range 500 {
		text = fmt.Appendf(text, "  - {id: n%d, network_type: vxlan, segmentation_id: %d}\n", i, i+1)
	}
	text = append(text, "ports:\n"...)
	for i := range 10_000 {
		text = fmt.Appendf(text, "  - {id: p%d, network_id: n%d, host: h%d, mac_address: '02:00:00:00:%02x:%02x', fixed_ips: [10.0.%d.%d], security_groups: [g]}\n",
			i, i%500, min(i/2000, 1)*(i%999+1), i>>8, i&255, i>>8, i&255)
	}
	old := &view{}
	for b.Loop() {
		m, err := parse([]file{{"n.yaml", text}})
		must(b, err)
		v := newView(m, Options{Host: "h0", LocalIP: netip.MustParseAddr("198.18.0.1")})
		diff(old, v, nil)
		old = v
		if len(v.ports) != 2000 {
			b.Fatalf("%d local ports", len(v.ports))
		}
	}
}
