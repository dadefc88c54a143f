package standalone

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/internal/source"
)

func TestAMissedEditIsNamedAndMended(t *testing.T) {
	const before = `
hosts: [{name: a, tunnel_ip: 198.51.100.1}, {name: b, tunnel_ip: 198.51.100.2}]
networks: [{id: net, network_type: vxlan, segmentation_id: 5}]
security_groups: [{id: g, rules: [{id: r, direction: ingress, protocol: tcp}]}]
ports:
  - {id: p, network_id: net, host: a, mac_address: "fa:16:3e:00:00:01", security_groups: [g]}
  - {id: q, network_id: net, host: b, mac_address: "fa:16:3e:00:00:02"}
`
	path := filepath.Join(t.TempDir(), "network.yaml")
	after := strings.NewReplacer("tcp", "udp", "00:02", "00:03").Replace(before)
	if err := os.WriteFile(path, []byte(after), 0o600); err != nil {
		t.Fatal(err)
	}
	want := []source.Difference{
		{Mismatch: source.Mismatch{Kind: "security_group", ID: "g", Item: "rule r", Host: "ingress IPv4 protocol 6", Server: "ingress IPv4 protocol 17"}, Ports: []string{"p"}},
		{Mismatch: source.Mismatch{Kind: "network", ID: "net", Item: "remote fa:16:3e:00:00:02", Host: "198.51.100.2"}, Ports: []string{"p"}},
		{Mismatch: source.Mismatch{Kind: "network", ID: "net", Item: "remote fa:16:3e:00:00:03", Server: "198.51.100.2"}, Ports: []string{"p"}},
	}
	synctest.Test(t, func(t *testing.T) {
		log, _ := test.NewNullLogger()
		s := New(Options{Path: path, Host: "a", LocalIP: netip.MustParseAddr("198.51.100.1")}, logrus.NewEntry(log))
		s.Follow("p")
		load := func(text string) {
			m, err := parse([]file{{path, []byte(text)}})
			if err != nil {
				t.Error(err)
				return
			}
			s.adopt(newView(m, s.opts))
		}
		load(before)
		found, _, err := s.Verify(t.Context())
		if diff := cmp.Diff(want, found); diff != "" || err != nil {
			t.Fatalf("verify: %v\n%s", err, diff)
		}
		// This stands in for Run, whose watch would not miss the edit.
		go func() {
			<-s.changed
			load(after)
		}()
		changed, err := s.Resync(t.Context())
		if diff := cmp.Diff(want, changed); diff != "" || err != nil {
			t.Fatalf("resync: %v\n%s", err, diff)
		}
	})
}
