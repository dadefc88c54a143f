package metadata_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// fingerprint changes if a network's namespace, veth or port is made anew.
func (w *world) fingerprint(n cloudlab.OVNNetwork) string {
	w.t.Helper()
	info, err := os.Stat("/run/netns/" + n.Namespace())
	if err != nil {
		w.t.Fatal(err)
	}
	index, _, _ := strings.Cut(w.Run("ip", "-o", "link", "show", n.Tap()), ":")
	return fmt.Sprint(info.Sys().(*syscall.Stat_t).Ino, index, w.Switch.Vsctl("get", "Interface", n.Tap(), "_uuid", "ofport"))
}

func (w *world) chassisID() string { return w.OVN.Sbctl("get", "Chassis", "hv1", "_uuid") }

// O1
func TestEveryWayOfBeingBound(t *testing.T) {
	w := start(t, "")
	n := w.AddNetwork(1, subnet4)
	port := w.AddPort(n, "a", "203.0.113.5/24")
	w.OVN.Nbctl("--wait=sb", "sync")
	w.awaitReady()
	// They would undo what is written here.
	w.OVN.Northd.Kill()
	w.Chassis.Controller.Kill()
	datapath := w.OVN.Sbctl("get", "Port_Binding", port.PortID, "datapath")

	for _, kind := range []string{`""`, "external"} {
		row := w.OVN.Sbctl("create", "Port_Binding", "logical_port=born-bound", "type="+kind, "tunnel_key=99", "datapath="+datapath, "chassis="+w.chassisID())
		w.awaitNamespaces(n)
		w.OVN.Sbctl("destroy", "Port_Binding", row)
		w.awaitNamespaces()
	}

	w.OVN.Sbctl("chassis-add", "hv2", "geneve", "192.0.2.200")
	other := w.OVN.Sbctl("get", "Chassis", "hv2", "_uuid")
	for _, away := range []string{"additional_chassis=[]", "chassis=" + other} {
		column, _, _ := strings.Cut(away, "=")
		w.OVN.Sbctl("set", "Port_Binding", port.PortID, "chassis="+other, "--", "set", "Port_Binding", port.PortID, column+"="+w.chassisID())
		w.awaitNamespaces(n)
		w.OVN.Sbctl("set", "Port_Binding", port.PortID, away)
		w.awaitNamespaces()
	}
}

// O2
func TestRestartKeepsWhatIsInUseAndDamageIsMended(t *testing.T) {
	w := start(t, "")
	kept, left := w.AddNetwork(1, subnet4), w.AddNetwork(2, subnet4)
	a, b := w.Boot(kept, "a", "203.0.113.5/24"), w.Boot(left, "b", "203.0.113.5/24")
	w.served(a, "a")
	w.served(b, "b")
	before := w.fingerprint(kept)
	if pins := w.ip(kept, "neigh", "show", "nud", "permanent"); !strings.Contains(pins, a.MAC) {
		t.Errorf("the guest's address is not pinned: %s", pins)
	}

	w.agent.Stop()
	if pins := w.ip(kept, "neigh", "show", "nud", "permanent"); w.agent.Wait() != nil || pins != "" {
		t.Errorf("the agent ended with %v, and left the pins %q", w.agent.Wait(), pins)
	}
	b.Unplug()
	w.agent.Launch()
	w.served(a, "a")
	w.awaitNamespaces(kept)

	// A killed agent leaves its pins. The Python agent's start drops them, by setting the MAC that the veth has.
	w.agent.Kill()
	stale := w.ip(kept, "neigh", "show", "nud", "permanent")
	w.ip(kept, "link", "set", strings.TrimSuffix(kept.Tap(), "0")+"1", "address", "02:00:00:00:00:fe")
	if pins := w.ip(kept, "neigh", "show", "nud", "permanent"); !strings.Contains(stale, a.MAC) || pins != "" {
		t.Errorf("the pins went from %q to %q", stale, pins)
	}

	// While the database is away, nothing is known to be unused.
	w.OVN.SB.Members[0].Kill()
	w.agent.Launch()
	w.awaitProblem("not connected to OVN_Southbound")
	w.OVN.SB.Members[0].Start()
	w.served(a, "a")
	if after := w.fingerprint(kept); after != before {
		t.Errorf("the namespace was rebuilt: %q, then %q", before, after)
	}

	for _, damage := range []func(){
		func() { w.Switch.Vsctl("del-port", kept.Tap()) },
		func() { w.Run("ip", "link", "delete", kept.Tap()) },
		func() { w.Run("ip", "link", "set", kept.Tap(), "down") },
		func() {
			w.Switch.AddBridge("br-other")
			w.Switch.Vsctl("del-port", kept.Tap(), "--", "add-port", "br-other", kept.Tap())
		},
	} {
		damage()
		w.served(a, "a")
	}
	w.eventually("the port to be back", func() bool { return w.Switch.Vsctl("port-to-br", kept.Tap()) == "br-int" })
}

// O2, with a namespace, a veth, a port and an HAProxy as the Python agent leaves them, but for the address.
func TestTakeover(t *testing.T) {
	testlab.Need(t, "haproxy")
	w := newWorld(t, cloudlab.OVNOptions{})
	w.nova.Start()
	used, unused, stalePid := w.AddNetwork(1, subnet4), w.AddNetwork(2, subnet4), w.AddNetwork(3, subnet4)
	a, b := w.Boot(used, "a", "203.0.113.5/24"), w.Boot(stalePid, "b", "203.0.113.5/24")

	write := func(name, text string) string {
		path := filepath.Join(w.StatePath, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
			t.Fatalf("cannot write %s", path)
		}
		return path
	}
	leave := func(n cloudlab.OVNNetwork, configName string) *testlab.Process {
		inner := strings.TrimSuffix(n.Tap(), "0") + "1"
		testlab.Run(t, exec.Command(testlab.Program("ip"), "netns", "add", n.Namespace()))
		w.Run("ip", "link", "add", n.Tap(), "up", "type", "veth", "peer", "name", inner, "address", "02:00:00:00:00:fe", "netns", n.Namespace())
		w.ip(n, "link", "set", inner, "up")
		w.ip(n, "address", "add", subnet4, "dev", inner)
		w.ip(n, "address", "add", v4+"/32", "dev", inner)
		w.Run("ip", "netns", "exec", n.Namespace(), testlab.Program("ethtool"), "-K", inner, "tx", "off")
		w.Switch.Vsctl("add-port", "br-int", n.Tap(), "--", "set", "Interface", n.Tap(), "external_ids:iface-id="+n.MetadataPort())
		config := write(configName, "global\n maxconn 16\nlisten listener\n mode http\n bind "+v4+":80\n http-request return status 200 content-type text/plain string haproxy\n")
		haproxy := w.Start("haproxy-"+n.ID, "nsenter", "--net=/run/netns/"+n.Namespace(), testlab.Program("haproxy"), "-f", config)
		write("external/pids/"+n.ID+".pid.haproxy", strconv.Itoa(haproxy.PID())+"\n")
		return haproxy
	}
	first, second := leave(used, "ovn-metadata-proxy/"+used.ID+".conf"), leave(unused, "ovn-metadata-proxy/"+unused.ID+".conf")
	stranger := leave(stalePid, "somebody-elses.conf")
	w.await(a, "", v4, "200 haproxy")
	w.await(b, "", v4, "200 haproxy")
	before := w.fingerprint(used)

	// Nothing is touched while the other agent answers on its socket.
	python, err := net.Listen("unix", w.StatePath+"/metadata_proxy")
	if err != nil {
		t.Fatal(err)
	}
	w.launch("")
	w.awaitProblem("another metadata agent is running")
	w.expect(a, v4, get("/"), "200 haproxy")
	python.Close()

	w.served(a, "a")
	w.awaitNamespaces(used, stalePid)
	w.eventually("both HAProxy processes to end", func() bool { return !first.Running() && !second.Running() })
	if after := w.fingerprint(used); after != before {
		t.Errorf("the namespace was rebuilt: %q, then %q", before, after)
	}
	if files, _ := filepath.Glob(w.StatePath + "/ovn-metadata-proxy/*"); len(files) > 0 {
		t.Errorf("left behind: %v", files)
	}

	// A process that the pid file names, but that is not that network's HAProxy, is left alone.
	w.awaitProblem("not the HAProxy of its pid file")
	w.expect(b, v4, get("/"), "200 haproxy")
	stranger.Kill()
	w.served(b, "b")
	w.awaitReady()
}

// O7
func TestTheVethFollowsTheNetwork(t *testing.T) {
	w := start(t, "")
	n := w.AddNetwork(1, subnet6)
	a := w.Boot(n, "a", "2001:db8:1::5/64")
	w.await(a, "", v6, "200 a project-of-a 2001:db8:1::5")
	before := w.fingerprint(n)

	set := func(args ...string) {
		w.OVN.Nbctl(append([]string{"set", "Logical_Switch_Port", n.MetadataPort()}, args...)...)
	}
	set(cloudlab.NeutronKey("cidrs", subnet4+" "+subnet6), cloudlab.NeutronKey("mtu", "1300"))
	b := w.Boot(n, "b", "203.0.113.6/24")
	w.served(b, "b")
	if inner, outer := w.ip(n, "link"), w.Run("ip", "link", "show", n.Tap()); !strings.Contains(inner, "mtu 1300") || !strings.Contains(outer, "mtu 1300") {
		t.Errorf("the MTU is not 1300:\n%s\n%s", inner, outer)
	}
	w.expect(a, v6, get("/user-data"), "200 "+string(userData))
	w.expect(b, v4, get("/user-data"), "200 "+string(userData))

	// Too small for IPv6, which the kernel then takes off the device, and back.
	set(cloudlab.NeutronKey("mtu", "1200"))
	w.eventually("the smaller MTU", func() bool { return strings.Contains(w.ip(n, "link"), "mtu 1200") })
	w.served(b, "b")
	set(cloudlab.NeutronKey("mtu", "1400"), cloudlab.NeutronKey("cidrs", subnet6), `addresses="02:00:00:00:00:fd"`)
	w.await(a, "", v6, "200 a ")
	if addresses := w.ip(n, "address"); strings.Contains(addresses, subnet4) || !strings.Contains(addresses, "02:00:00:00:00:fd") {
		t.Errorf("the veth has not followed:\n%s", addresses)
	}
	if after := w.fingerprint(n); after != before {
		t.Errorf("the namespace was rebuilt: %q, then %q", before, after)
	}
	w.awaitReady()

	// Trouble with IPv6 leaves IPv4 served.
	w.agent.Stop()
	var holder net.Listener
	if err := (&cloudlab.Node{Netns: n.Namespace()}).Do(func() (err error) {
		holder, err = net.Listen("tcp", net.JoinHostPort(v6, "80"))
		return err
	}); err != nil {
		t.Fatal(err)
	}
	w.Switch.Vsctl("del-port", n.Tap())
	set(cloudlab.NeutronKey("cidrs", subnet4+" "+subnet6))
	w.agent.Launch()
	w.awaitProblem("only IPv4 is served")
	w.served(b, "b")
	holder.Close()
	w.await(a, "", v6, "200 a ")

	w.OVN.Nbctl("lsp-del", n.MetadataPort())
	w.awaitNamespaces()
}
