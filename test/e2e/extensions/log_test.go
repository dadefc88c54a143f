package extensions_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

type logResource struct {
	ID           string `json:"id,omitzero"`
	ProjectID    string `json:"project_id,omitzero"`
	ResourceType string `json:"resource_type"`
	ResourceID   string `json:"resource_id"`
	Event        string `json:"event"`
}

// E6.
func TestLogRecordsVerdicts(t *testing.T) {
	l := agentlab.Cloud(t)
	c := l.Controller
	h, events := dhcpAndLogHost(l)
	network := c.AddNetwork(cloudlab.Network{}, "203.0.113.0/24")
	const allowed, refused = 7000, 7001
	senders := c.CreateSecurityGroup(cloudlab.SecurityGroup{})
	group := c.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{Protocol: "tcp", PortMin: new(allowed), PortMax: new(allowed)})
	log := cloudlab.Create(c, "log/logs", "log", logResource{ResourceType: "security_group", ResourceID: group.ID, Event: "ALL"})
	client := h.Boot(network, cloudlab.Port{SecurityGroups: []string{senders.ID}})
	server := h.Boot(network, cloudlab.Port{SecurityGroups: []string{group.ID}})
	c.AwaitStatus(client.PortID, "ACTIVE")
	c.AwaitStatus(server.PortID, "ACTIVE")
	server.Listen("tcp", fmt.Sprint(":", allowed))

	read := func() string {
		text, _ := os.ReadFile(events) // A missing file has no events.
		return string(text)
	}
	connect := func() (sourcePort uint16) {
		t.Helper()
		conn, err := client.Dial("tcp", netip.AddrPortFrom(server.IP, allowed).String())
		if err != nil {
			t.Fatalf("an allowed connection failed: %v", err)
		}
		defer conn.Close()
		return netip.MustParseAddrPort(conn.LocalAddr().String()).Port()
	}
	socket := client.ListenPacket("udp", ":0")
	knock := func(port int) {
		t.Helper()
		if _, err := socket.WriteTo([]byte("private"), &net.UDPAddr{IP: server.IP.AsSlice(), Port: port}); err != nil {
			t.Fatal(err)
		}
	}
	await := func(action, header string, port int) {
		t.Helper()
		line := regexp.MustCompile(fmt.Sprintf(`(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} \d+ INFO \S+\.ovs_firewall_log \[-\] action=%s project_id=%s `+
			`log_resource_ids=\['%s'\] vm_port=%s pkt=ethernet\(.*\), ipv4\(.*src='%s'.*\), %s\(.*dst_port=%d,.*\)$`,
			action, log.ProjectID, log.ID, server.PortID, client.IP, header, port))
		testlab.Eventually(t, "a line like "+line.String(), func() bool { return line.MatchString(read()) })
	}
	enable := func(on bool) {
		t.Helper()
		if err := c.Request("PUT", "log/logs/"+log.ID, map[string]map[string]bool{"log": {"enabled": on}}, nil); err != nil {
			t.Fatal(err)
		}
		testlab.Eventually(t, "the log's flows to follow", func() bool {
			return testlab.CountLines(h.Switch.Ofctl("dump-flows", "br-int"), "reg5=", "controller(") > 0 == on
		})
	}

	connect()
	knock(refused)
	await("ACCEPT", "tcp", allowed)
	await("DROP", "udp", refused)

	enable(false)
	knock(refused + 1)
	unlogged := connect()
	enable(true)
	// The switch's cached verdicts follow its flows a little later.
	h.Switch.Appctl("revalidator/purge")
	knock(refused + 2)
	await("DROP", "udp", refused+2)
	if testlab.CountLines(read(), " tcp(", fmt.Sprintf("src_port=%d,", unlogged)) > 0 {
		t.Errorf("a connection was logged while the log was disabled:\n%s", read())
	}
	for port, want := range map[int]int{refused: 1, refused + 1: 0} {
		if got := testlab.CountLines(read(), fmt.Sprintf("dst_port=%d,", port)); got != want {
			t.Errorf("port %d has %d events, want %d:\n%s", port, got, want, read())
		}
	}
}
