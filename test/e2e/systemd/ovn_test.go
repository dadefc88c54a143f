package systemd_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestOVNDaemons(t *testing.T) {
	m := newMachine(t)
	m.dpkg("--install", os.Getenv("LAB_PACKAGE"))
	m.run("ovs-vsctl", "set", "Open_vSwitch", ".", "external_ids:ovn-remote=tcp:127.0.0.1:6642",
		"external_ids:ovn-encap-type=geneve", "external_ids:ovn-encap-ip=198.51.100.1", "--", "--may-exist", "add-br", "br-int")
	m.run("systemctl", "start", "ovn-ovsdb-server-nb", "ovn-ovsdb-server-sb", "ovn-northd", "ovn-controller")
	t.Cleanup(func() { m.run("systemctl", "stop", "ovnagent", "ovnmonitor", "ovn-controller") })
	testlab.Eventually(t, "the databases' sockets", func() bool {
		sockets, _ := filepath.Glob("/run/ovn/ovn?b_db.sock") // The pattern is well formed.
		return len(sockets) == 2
	})
	m.run("ovn-nbctl", "set-connection", "ptcp:6641:127.0.0.1")
	m.run("ovn-sbctl", "set-connection", "ptcp:6642:127.0.0.1")

	n := cloudlab.OVNNetwork{ID: "00000001-aaaa-4000-8000-000000000000"}
	guest := m.guests.NewGuest(cloudlab.GuestSpec{PortID: "vm", Addresses: []string{"203.0.113.5/24"}})
	guest.Run("ip", "route", "add", cloudlab.MetadataListen4, "dev", "eth0")
	m.run("ovn-nbctl", "ls-add", n.Switch(),
		"--", "lsp-add", n.Switch(), "meta", "--", "lsp-set-type", "meta", "localport", "--", "lsp-set-addresses", "meta", "02:00:00:00:00:fe "+cloudlab.MetadataPort4,
		"--", "set", "Logical_Switch_Port", "meta",
		cloudlab.NeutronKey("cidrs", cloudlab.MetadataPort4+"/24"), cloudlab.NeutronKey("device_owner", "network:distributed"), cloudlab.NeutronKey("device_id", n.Namespace()),
		"--", "lsp-add", n.Switch(), "vm", "--", "lsp-set-addresses", "vm", guest.MAC+" "+guest.IP.String(),
		"--", "set", "Logical_Switch_Port", "vm",
		cloudlab.NeutronKey("device_id", "instance"), cloudlab.NeutronKey("project_id", "project"), cloudlab.NeutronKey("device_owner", "compute:nova"))
	m.plug(guest)

	m.step("ovnagent serves metadata", func() {
		nova := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-Instance-ID")) }))
		defer nova.Close()
		m.configure("ovnagent", fmt.Sprintf("nova_metadata_port = %d\n[agent]\nextensions = metadata\n[ovs]\novsdb_connection = unix:/run/openvswitch/db.sock\n"+
			"[metadata]\nlisten_address = %s\nlisten_address_v6 = %s\n", nova.Listener.Addr().(*net.TCPAddr).Port, cloudlab.MetadataListen4, cloudlab.MetadataListen6))
		m.run("systemctl", "start", "ovnagent")
		client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true, DialContext: guest.DialContext}}
		testlab.Eventually(m.T, "the guest's own metadata", func() bool {
			response, err := client.Get("http://" + cloudlab.MetadataListen4)
			if err != nil {
				return false
			}
			defer func() { _ = response.Body.Close() }()
			body, _ := io.ReadAll(response.Body) // A part is no match.
			return string(body) == "instance"
		})
		m.run("systemctl", "stop", "ovnagent")
		if namespaces := m.run("ip", "netns", "list"); !strings.Contains(namespaces, n.Namespace()) {
			m.Errorf("the agent's namespace has not outlived it:\n%s", namespaces)
		}
	})

	m.step("ovnmonitor sees the port, beside a running ovnagent", func() {
		m.write("/etc/default/ovnmonitor", `ARGS="--config-file /usr/share/l2agent/examples/ovnmonitor.conf"`+"\n")
		m.run("systemctl", "start", "ovnagent")
		m.run("systemctl", "start", "ovnmonitor")
		testlab.Eventually(m.T, "the port to be up", func() bool {
			_, metrics := testlab.Get(m.T, "unix", "/var/lib/ovnmonitor/ovnmonitor.sock", "/metrics")
			return strings.Contains(metrics, `ovnmonitor_ports{status="ACTIVE"} 1`)
		})
		m.run("agentctl", "agents")
		info, err := os.Stat(statePath + "/ovnagent.sock")
		testlab.Check(m.T, err)
		if owner := info.Sys().(*syscall.Stat_t).Uid; owner != 0 {
			m.Errorf("starting the monitor gave the agent's socket to user %d", owner)
		}
	})
}
