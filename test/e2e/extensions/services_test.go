package extensions_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// serviceAddress stands for the metadata address.
const serviceAddress = "192.0.2.254"

// playNova says whom a request with a good signature is about. The answer takes many segments.
func playNova(w http.ResponseWriter, r *http.Request) {
	signature := hmac.New(sha256.New, []byte("secret"))
	signature.Write([]byte(r.Header.Get("X-Instance-ID")))
	if r.Header.Get("X-Instance-ID-Signature") != hex.EncodeToString(signature.Sum(nil)) {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	_, _ = fmt.Fprint(w, r.Header["X-Instance-Id"], r.Header["X-Tenant-Id"], r.Header["X-Forwarded-For"], strings.Repeat(" ", 50_000))
}

// getMetadata claims to be another instance.
func getMetadata(from *cloudlab.Node, address string) (string, error) {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: from.DialContext, DisableKeepAlives: true}}
	request, err := http.NewRequest(http.MethodGet, "http://"+address+"/openstack", nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("X-Instance-ID", "forged")
	answer, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	return strings.TrimSpace(string(text)), err
}

// addMetadataHost adds a host with metadata_path, more extensions, and a Nova of its own.
func addMetadataHost(l *cloudlab.Lab, more ...string) *host {
	h := addHost(l, cloudlab.AgentConfig{
		Firewall: "openvswitch", Extensions: append(more, "metadata_path"),
		Extra: "[ovs]\nbridge_mappings = meta:br-meta\n[METADATA]\nmetadata_proxy_shared_secret = secret\nlisten_address = " + serviceAddress +
			"\n[DNS_FORWARDER]\nupstream_dns_server_ports = 127.0.0.1:5353\nclient_dns_server_ports = " + serviceAddress + ":53",
	})
	h.Switch.AddBridge("br-meta")
	nova := h.Listen("tcp", "127.0.0.1:8775")
	go func() { _ = http.Serve(nova, http.HandlerFunc(playNova)) }()
	return h
}

func bootInstance(h *host, network cloudlab.Network, port cloudlab.Port) *cloudlab.Guest {
	g := h.BootActive(network, port)
	g.Run("ip", "route", "add", serviceAddress, "dev", "eth0")
	return g
}

func expectMetadata(t *testing.T, g *cloudlab.Guest, instance, address string) {
	t.Helper()
	got := testlab.Await(t, testlab.Patience, "the metadata of "+instance, func() string {
		text, _ := getMetadata(g.Node, serviceAddress)
		return text
	}, func(text string) bool { return text != "" })
	if want := "[" + instance + "] [lab] [" + address + "]"; got != want {
		t.Errorf("Nova was asked about %s, not %s", got, want)
	}
}

func TestMetadataPathAndDNSForwarder(t *testing.T) {
	l := agentlab.Cloud(t)
	h := addMetadataHost(l, "dns_forwarder")
	go answerQueries(h.ListenPacket("udp", "127.0.0.1:5353"))
	h.StartOurs()

	// Two networks give their guests the same address. The groups allow nothing.
	guests := map[string]*cloudlab.Guest{}
	for _, instance := range []string{"first", "second"} {
		network := l.Controller.AddNetwork(cloudlab.Network{}, "203.0.113.0/24")
		guests[instance] = bootInstance(h, network, cloudlab.Port{DeviceID: instance, SecurityGroups: []string{}, FixedIPs: []cloudlab.FixedIP{{IP: "203.0.113.9"}}})
	}
	expectServed := func() {
		t.Helper()
		for instance, g := range guests {
			expectMetadata(t, g, instance, "203.0.113.9")
			testlab.Eventually(t, "a DNS answer", func() bool { return resolves(t, g) })
		}
	}
	expectServed()
	if text, err := getMetadata(h.Node, "240.0.0.1"); err == nil {
		t.Errorf("a program on the host gets %q", text)
	}

	h.Ours.Kill()
	h.StartOurs()
	expectServed()
	if added, deleted := h.Written(); added+deleted > 0 {
		t.Errorf("the restart added %d flows and deleted %d", added, deleted)
	}
	h.Switch.Vsctl("del-port", "tap-meta")
	expectServed()
	h.RestartSwitch()
	expectServed()

	h.Ours.Stop()
	squatter := h.Listen("tcp4", ":80")
	go func() { _ = http.Serve(squatter, http.NotFoundHandler()) }()
	h.Ours.Start()
	testlab.Eventually(t, "the agent to find its port taken", func() bool { return h.Logged("stop what has the port") > 0 })
	if text, err := getMetadata(guests["first"].Node, serviceAddress); err == nil {
		t.Errorf("a guest reaches another program of the host's: %q", text)
	}
	testlab.Check(t, squatter.Close())
	expectServed()
}

// The Python extension serves only the real address, which no test may ask. So only ours is asked.
func TestMetadataPathBesideAndAfterThePythonExtension(t *testing.T) {
	testlab.NeedPlatform(t, testlab.CurrentRelease, testlab.OwnServer)
	testlab.Need(t, "haproxy")
	l := agentlab.Cloud(t)
	ours, python := addMetadataHost(l), addMetadataHost(l)
	ours.StartOurs()
	python.StartPython()()
	network := l.Controller.AddNetwork(cloudlab.Network{}, "203.0.113.0/24")
	near := bootInstance(ours, network, cloudlab.Port{DeviceID: "near", FixedIPs: []cloudlab.FixedIP{{IP: "203.0.113.8"}}})
	far := bootInstance(python, network, cloudlab.Port{DeviceID: "far", FixedIPs: []cloudlab.FixedIP{{IP: "203.0.113.9"}}})
	near.AwaitPing(netip.MustParseAddr("203.0.113.9"))
	far.AwaitPing(netip.MustParseAddr("203.0.113.8"))
	expectMetadata(t, near, "near", "203.0.113.8")
	if text, err := getMetadata(far.Node, serviceAddress); err == nil {
		t.Errorf("a guest of the next host gets %q", text)
	}

	python.AwaitPythonRest()
	python.StopPython()
	pid, err := os.ReadFile(filepath.Join(python.Dir, "external/pids/host_metadata_proxy.pid.haproxy"))
	testlab.Check(t, err)
	python.Ours.Start()
	testlab.Eventually(t, "the agent to find its port taken", func() bool { return python.Logged("stop what has the port") > 0 })
	python.Run("sh", "-c", `kill "$0"`, strings.TrimSpace(string(pid)))
	expectMetadata(t, far, "far", "203.0.113.9")
	far.AwaitPing(netip.MustParseAddr("203.0.113.8"))
}

const dnsQuery, dnsAnswer = "id\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00", "id\x81\x80\x00\x00\x00\x00\x00\x00\x00\x00"

func answerQueries(resolver net.PacketConn) {
	for {
		_, from, err := resolver.ReadFrom(make([]byte, 512))
		if err != nil {
			return
		}
		_, _ = resolver.WriteTo([]byte(dnsAnswer), from)
	}
}

func resolves(t *testing.T, g *cloudlab.Guest) bool {
	conn, err := g.Dial("udp", serviceAddress+":53")
	testlab.Check(t, err)
	defer conn.Close()
	testlab.Check(t, conn.SetDeadline(time.Now().Add(time.Second)))
	_, _ = conn.Write([]byte(dnsQuery)) // Then there is no answer.
	answer := make([]byte, 512)
	n, _ := conn.Read(answer)
	return string(answer[:n]) == dnsAnswer
}
