package metadata_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestTwoNetworksWithTheSameAddresses(t *testing.T) {
	w := start(t, "")
	red, blue := w.AddNetwork(1, subnet4, subnet6), w.AddNetwork(2, subnet4, subnet6)
	a := w.Boot(red, "a", "203.0.113.5/24", "2001:db8:1::5/64")
	b := w.Boot(blue, "b", "203.0.113.5/24", "2001:db8:1::5/64")
	w.served(a, "a")
	w.served(b, "b")
	w.await(a, "", v6, "200 a project-of-a 2001:db8:1::5")
	w.await(b, "", v6, "200 b project-of-b 2001:db8:1::5")

	// As with DHCP's route, through the metadata port.
	a.Run("ip", "route", "replace", v4, "via", cloudlab.MetadataPort4)
	w.expect(a, v4, get("/a%2Fb/?x=1&y=%20"), "200 a ")
	if got := w.nova.last.Load().RequestURI; got != "/a%2Fb/?x=1&y=%20" {
		t.Errorf("Nova was asked for %s", got)
	}
	w.expect(b, v4, "POST /echo HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n8\r\npassword\r\n0\r\n\r\n", "200 password")
	w.expect(b, v6, get("/user-data"), "200 "+string(userData))

	// The agent holds the rows of its own networks, and no others.
	rows := func() int { return w.status().Databases[1].Rows }
	before := rows()
	far := w.AddNetwork(3, subnet4)
	w.AddPort(far, "far1", "203.0.113.5/24")
	w.AddPort(far, "far2", "203.0.113.6/24")
	w.AddPort(red, "near", "203.0.113.6/24")
	w.eventually("one more row", func() bool { return rows() > before })
	if rows() != before+1 {
		t.Errorf("the agent holds %d rows, want %d", rows(), before+1)
	}
	for command, want := range map[string]string{"status": "Extension: metadata, ready", "extensions": "metadata networks 2"} {
		if got := w.agentctl(command); !strings.Contains(got, want) || strings.Contains(got, "Northbound") {
			t.Errorf("agentctl %s: %s", command, got)
		}
	}
	if got := w.askSocket(w.socket(), get("/metrics")); !strings.Contains(got, `ovnagent_extension_value{extension="metadata",name="networks"} 2`) {
		t.Errorf("metrics: %s", got)
	}
	asHAProxy := "GET / HTTP/1.1\r\nHost: x\r\nX-Forwarded-For: 203.0.113.5\r\nX-OVN-Network-ID: " + red.ID + "\r\n\r\n"
	if got := w.askSocket(w.StatePath+"/metadata_proxy", asHAProxy); !strings.HasPrefix(got, "404") {
		t.Errorf("the probes' socket says %q", got)
	}

	// A namespace goes with its last port.
	a.Unplug()
	w.awaitNamespaces(blue)
	if ports, links := w.Switch.Vsctl("list-ports", "br-int"), w.Run("ip", "link"); strings.Contains(ports+links, red.Tap()) || !strings.Contains(ports, blue.Tap()) {
		t.Errorf("ports:\n%s\nlinks:\n%s", ports, links)
	}
	w.served(b, "b")
}

// The default IPv6 address is link-local, as this one is. The guests have port security, as Neutron's do.
func TestListeningOnALinkLocalAddress(t *testing.T) {
	const address = "fe80::db8:fe"
	w := start(t, "[metadata]\nlisten_address_v6 = "+address)
	guests := map[string]*cloudlab.Guest{}
	for i, name := range []string{"a", "b"} {
		g := w.Boot(w.AddNetwork(i+1, subnet4, subnet6), name, "203.0.113.5/24", "2001:db8:1::5/64")
		w.OVN.Nbctl("--wait=hv", "lsp-set-port-security", g.PortID, g.MAC+" 203.0.113.5 2001:db8:1::5")
		guests[name] = g
	}
	for _, restart := range []bool{false, true} {
		if restart {
			w.agent.Kill()
			w.agent.Launch()
		}
		for name, g := range guests {
			w.await(g, "", address+"%eth0", fmt.Sprintf("200 %s project-of-%[1]s fe80::ff:fe02:", name))
			w.await(g, "2001:db8:1::5", address+"%eth0", fmt.Sprintf("200 %s project-of-%[1]s 2001:db8:1::5", name))
			w.served(g, name)
		}
	}
	w.awaitReady()
}

// O5
func TestAGuestIsOnlyEverItself(t *testing.T) {
	w := start(t, "")
	n := w.AddNetwork(1, subnet4, subnet6)
	a, b := w.Boot(n, "a", "203.0.113.5/24", "2001:db8:1::5/64"), w.Boot(n, "b", "203.0.113.6/24")
	w.served(a, "a")
	w.served(b, "b")

	w.expect(a, v4, "GET http://elsewhere.example/ HTTP/1.1\r\nHost: elsewhere.example\r\nX-Instance-ID: b\r\nX_Instance_ID: b\r\nX-Tenant-ID: project-of-b\r\n"+
		"X-Forwarded-For: 203.0.113.6\r\nX-Metadata-Provider: b\r\nX-OVN-Network-ID: b\r\nConnection: X-Instance-ID\r\n\r\n", "200 a project-of-a 203.0.113.5")
	want := []string{"User-Agent", "X-Forwarded-For", "X-Instance-Id", "X-Instance-Id-Signature", "X-Tenant-Id"}
	if got := slices.Sorted(maps.Keys(w.nova.last.Load().Header)); !slices.Equal(got, want) {
		t.Errorf("Nova got the headers %v", got)
	}
	for request, closed := range map[string]bool{
		get("/"): false,
		"GET / HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\nbody":   true,
		"HEAD /empty HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n": true,
	} {
		w.expect(a, v4, request, "200")
		if w.nova.last.Load().Close != closed {
			t.Errorf("after %q, the connection to Nova is kept for another guest: %t", request, closed)
		}
	}
	w.expect(a, v4, "OPTIONS * HTTP/1.1\r\nHost: x\r\n\r\n", "400")
	w.expect(a, v4, "POST /echo HTTP/1.1\r\nHost: x\r\nContent-Length: 65537\r\n\r\n", "413")
	w.expect(a, v4, "GET / HTTP/1.1\r\nHost: x\r\nLong: "+strings.Repeat("x", 24<<10)+"\r\n\r\n", "431")

	// A link-local caller is known by the MAC in its address.
	w.await(a, "fe80::ff:fe02:1%eth0", v6, "200 a project-of-a fe80::ff:fe02:1")

	// An address of no port, of a port on another host, and of a neighbour.
	w.AddPort(n, "remote", "203.0.113.8/24")
	w.OVN.Nbctl("--wait=hv", "add", "Logical_Switch_Port", a.PortID, "addresses", "unknown")
	for _, address := range []string{"203.0.113.7", "203.0.113.8", "203.0.113.6"} {
		a.Run("ip", "address", "add", address+"/32", "dev", "eth0")
	}
	w.await(a, "203.0.113.7", v4, "404 no instance")
	a.ForgetNeighbours()
	w.await(a, "203.0.113.8", v4, "404 no instance")
	a.ForgetNeighbours()
	if got := askWithin(a, "203.0.113.6", v4, get("/"), time.Second); !strings.HasPrefix(got, "dial") {
		t.Errorf("with its neighbour's address, a guest got %q", got)
	}
	w.served(b, "b")

	// The address of a bare-metal node that this host serves.
	metal := w.AddPort(n, "metal", "203.0.113.9/24")
	w.OVN.Nbctl("ha-chassis-group-add", "metal", "--", "ha-chassis-group-add-chassis", "metal", "hv1", "1")
	w.OVN.Nbctl("--wait=hv", "--", "--id=@g", "get", "HA_Chassis_Group", "metal", "--", "set", "Logical_Switch_Port", metal.PortID, "type=external", "ha_chassis_group=@g")
	w.eventually("the node's pin", func() bool { return strings.Contains(w.ip(n, "neigh", "show", "nud", "permanent"), metal.MAC) })
	a.Run("ip", "address", "add", "203.0.113.9/32", "dev", "eth0")
	a.ForgetNeighbours()
	if got := askWithin(a, "203.0.113.9", v4, get("/"), time.Second); !strings.HasPrefix(got, "dial") {
		t.Errorf("with a node's address, a guest got %q", got)
	}

	// It is the pins that stop it.
	w.launch("[metadata]\npin_neighbours = false")
	w.awaitReady()
	a.ForgetNeighbours()
	w.await(a, "203.0.113.6", v4, "200 b ")
	w.await(a, "203.0.113.9", v4, "200 metal ")
	w.launch("")
	w.served(b, "b")

	// The port passes to another instance, while a connection is open.
	conn, err := dial(b, "", v4, testlab.Patience)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	w.OVN.Nbctl("set", "Logical_Switch_Port", b.PortID, cloudlab.NeutronKey("device_id", "c"), cloudlab.NeutronKey("project_id", "project-of-c"))
	w.eventually("the new owner", func() bool { return strings.HasPrefix(exchange(conn, get("/")), "200 c project-of-c") })

	// Two ports have the address; then the port has no instance.
	twin := w.AddPort(n, "twin", "203.0.113.6/24")
	w.await(b, "", v4, "404 more than one")
	w.OVN.Nbctl("lsp-del", twin.PortID)
	w.served(b, "c")
	w.OVN.Nbctl("set", "Logical_Switch_Port", b.PortID, cloudlab.NeutronKey("device_id", ""))
	w.await(b, "", v4, "404 no instance")
}

// O6
func TestNovaInTroubleAndLimits(t *testing.T) {
	w := start(t, "")
	n := w.AddNetwork(1, subnet4)
	a, b := w.Boot(n, "a", "203.0.113.5/24"), w.Boot(n, "b", "203.0.113.6/24")
	w.served(a, "a")
	w.served(b, "b")
	if got := askWithin(a, "", v4, get("/empty"), testlab.Patience); got != "200 " {
		t.Errorf("an empty answer came as %q", got)
	}
	w.expect(a, v4, get("/moved"), "302")
	w.expect(a, v4, get("/broken"), "unexpected EOF")

	slow := make(chan string)
	go func() { slow <- askWithin(a, "", v4, get("/held"), testlab.Patience) }()
	w.eventually("Nova to hold a request", func() bool { return w.nova.last.Load().URL.Path == "/held" })
	w.expect(b, v4, get("/"), "200 b")
	w.nova.release <- struct{}{}
	if got := <-slow; got != "200 late" {
		t.Errorf("a slow answer came as %q", got)
	}

	// One guest's connections leave room for the others'.
	fillSlots := func(status string, sources ...string) {
		t.Helper()
		var open []net.Conn
		for i := range 65 {
			conn, err := dial(a, sources[i%len(sources)], v4, testlab.Patience)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			open = append(open, conn)
		}
		w.expect(b, v4, get("/"), "200 b")
		if last, first := exchange(open[64], get("/")), exchange(open[0], get("/")); !strings.HasPrefix(first, status) || strings.HasPrefix(last, status) {
			t.Errorf("from %q, the first connection got %q, and the 65th %q", sources, first, last)
		}
	}
	fillSlots("200", "")
	w.served(a, "a")
	// Addresses of no port share one allowance.
	strange := []string{"203.0.113.7", "203.0.113.8"}
	for _, address := range strange {
		a.Run("ip", "address", "add", address+"/32", "dev", "eth0")
		a.ForgetNeighbours()
		w.await(a, address, v4, "404")
	}
	fillSlots("404", strange...)

	w.launch("[metadata_haproxy]\ntimeout_server = 2\ntimeout_http_request = 1\n[metadata_rate_limiting]\nrate_limit_enabled = true\nbase_window_duration = 3600\nbase_query_rate_limit = 5")
	w.awaitReady()
	w.expect(b, v4, get("/held"), "504")
	w.expect(b, v4, "GET / HTTP/1.1\r\nHost:", "unexpected EOF")
	for range 5 {
		w.expect(a, v4, get("/"), "200 a")
	}
	w.expect(a, v4, get("/"), "429")
	w.expect(b, v4, get("/"), "200 b")

	w.nova.Close()
	w.expect(b, v4, get("/"), "503")
	w.awaitProblem("connection refused")
}

func TestTLSToNova(t *testing.T) {
	w := newWorld(t, cloudlab.OVNOptions{})
	w.nova.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	w.nova.StartTLS()
	key, err := x509.MarshalPKCS8PrivateKey(w.nova.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	write := func(name, kind string, der []byte) string {
		return w.WriteFile(name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	certFile, keyFile := write("cert.pem", "CERTIFICATE", w.nova.Certificate().Raw), write("key.pem", "PRIVATE KEY", key)
	const https = "nova_metadata_protocol = https\n"
	a := w.Boot(w.AddNetwork(1, subnet4), "a", "203.0.113.5/24")

	w.launch(https)
	w.await(a, "", v4, "503")
	w.awaitProblem("unknown authority")
	w.launch(https + "nova_metadata_insecure = true")
	w.served(a, "a")
	w.launch(https + fmt.Sprintf("auth_ca_cert = %s\nnova_client_cert = %[1]s\nnova_client_priv_key = %s", certFile, keyFile))
	w.served(a, "a")
	if len(w.nova.last.Load().TLS.PeerCertificates) != 1 {
		t.Error("Nova saw no client certificate")
	}
	w.launch(https + "auth_ca_cert = " + certFile + "\nmetadata_proxy_shared_secret =")
	w.await(a, "", v4, "403 wrong signature")
	if !strings.Contains(fmt.Sprint(w.status().Problems), "metadata_proxy_shared_secret is empty") {
		t.Error("the empty secret is no problem")
	}

	for configuration, want := range map[string]string{
		https + "nova_client_cert = " + certFile:  "set both or neither",
		"nova_metadata_protocol = ftp":            "neither http nor https",
		"[metadata]\nlisten_address = 2001:db8::": "not a unicast IPv4 address",
	} {
		w.launch(configuration)
		if w.agent.Wait() == nil || !strings.Contains(w.agent.Log(), want) {
			t.Errorf("%q was not refused with %q", configuration, want)
		}
	}
}
