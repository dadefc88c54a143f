package hosts_test

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// ratesNetwork takes the rules of the first guest's policy, and the two hosts' names.
const ratesNetwork = `networks:
  - {id: net, network_type: vlan, physical_network: physnet1, segmentation_id: 100}
security_groups:
  - {id: open, rules: [{direction: ingress}, {direction: egress}]}
qos_policies:
  - {id: policy, rules: [%s]}
ports:
  - {id: subject, network_id: net, host: %[2]s, mac_address: "02:00:00:00:00:01", fixed_ips: [203.0.113.1], security_groups: [open], qos_policy_id: policy}
  - {id: neighbour, network_id: net, host: %[2]s, mac_address: "02:00:00:00:00:02", fixed_ips: [203.0.113.2], security_groups: [open]}
  - {id: remote, network_id: net, host: %[3]s, mac_address: "02:00:00:00:00:03", fixed_ips: [203.0.113.3], security_groups: [open]}
`

// rates is a guest with a QoS policy, a neighbour on its host, and a guest on another.
type rates struct {
	near, far                  *cloudlab.Host
	subject, neighbour, remote *cloudlab.Guest
	// osVIFRow is the UUID of the subject's own QoS row.
	osVIFRow string
}

// TestQoSRates measures what the kernel lets through. It runs under emulation, whose clock counts instructions,
// so a busy machine does not change the rates.
func TestQoSRates(t *testing.T) {
	testlab.NeedPlatform(t, testlab.KernelDatapath)
	testlab.Need(t, "tc")
	r := newRates(t)

	const limit = 1000
	for _, direction := range []string{"ingress", "egress"} {
		limited, free := way{r.remote, r.subject}, way{r.subject, r.remote}
		if direction == "egress" {
			limited, free = free, limited
		}

		r.setRules(fmt.Sprintf("{type: bandwidth_limit, direction: %s, max_kbps: %d, max_burst_kbps: 100}", direction, limit))
		r.awaitSwitch(t, direction == "ingress", direction == "egress", 0)
		assertRate(t, direction+" kbit/s", limited.kbps(t, 4*limit), 0.8*limit, 1.1*limit)
		assertRate(t, direction+" kbit/s the other way", free.kbps(t, 4*limit), 3*limit, 4.4*limit)

		r.setRules(fmt.Sprintf("{type: packet_rate_limit, direction: %s, max_kpps: 1, max_burst_kpps: 1}", direction))
		r.awaitSwitch(t, false, false, 1)
		limited.assertPacketRate(t, direction, 1000)

		r.setRules("")
		r.awaitSwitch(t, false, false, 0)
		assertRate(t, direction+" kbit/s without a limit", limited.kbps(t, 4*limit), 3*limit, 4.4*limit)
	}
	r.checkMinimum(t)
}

func newRates(t *testing.T) *rates {
	l := cloudlab.New(t, cloudlab.Options{Hosts: 2})
	r := &rates{near: l.Hosts[0], far: l.Hosts[1]}
	for _, h := range l.Hosts {
		agentlab.CheckLog(t, h.StartAgent(agentlab.Self(t, agentlab.AgentName), cloudlab.AgentConfig{
			Standalone: r.describe(h, ""), TunnelTypes: []string{}, Firewall: "openvswitch", Extensions: []string{"qos"},
		}))
	}
	boot := func(h *cloudlab.Host, id string, n int) *cloudlab.Guest {
		g := h.AddGuest(cloudlab.GuestSpec{PortID: id, MAC: fmt.Sprintf("02:00:00:00:00:%02x", n), Addresses: []string{fmt.Sprintf("203.0.113.%d/24", n)}})
		g.ListenPacket("udp4", ":9") // A closed port would answer.
		agentclient.New(t, h.Dir).AwaitActive(id)
		return g
	}
	r.subject, r.neighbour, r.remote = boot(r.near, "subject", 1), boot(r.near, "neighbour", 2), boot(r.far, "remote", 3)
	r.osVIFRow = r.near.Switch.Vsctl("--", "--id=@qos", "create", "QoS", "type=linux-noop", "external_ids:_type=linux-noop",
		"--", "set", "Port", r.subject.Tap, "qos=@qos")
	r.subject.AwaitPing(r.remote.IP)
	r.neighbour.AwaitPing(r.remote.IP)
	return r
}

func (r *rates) describe(h *cloudlab.Host, rules string) (path string) {
	return h.WriteFile("network.yaml", fmt.Sprintf(ratesNetwork, rules, r.near.Name, r.far.Name))
}

func (r *rates) setRules(rules string) { r.describe(r.near, rules) }

// awaitSwitch waits until the switch has applied those limits of the subject's, and no others.
func (r *rates) awaitSwitch(t *testing.T, shaped, policed bool, meters int) {
	t.Helper()
	sw, tap := r.near.Switch, r.subject.Tap
	testlab.Eventually(t, "the switch to have the policy", func() bool {
		return (sw.Vsctl("get", "Port", tap, "qos") != r.osVIFRow) == shaped &&
			(sw.Vsctl("get", "Interface", tap, "ingress_policing_rate") != "0") == policed &&
			strings.Count(sw.Ofctl("-OOpenFlow13", "dump-flows", "br-int"), "meter:") == meters
	})
	r.settle()
}

func (r *rates) settle() {
	// A write returns when the switch has applied it, and so all before it.
	r.near.Switch.Vsctl("set", "Interface", r.subject.Tap, fmt.Sprint("external_ids:seen=", time.Now().UnixNano()))
	r.near.Switch.Appctl("revalidator/purge")
}

// checkMinimum has the subject and its neighbour each offer twice what their host's network card can carry.
func (r *rates) checkMinimum(t *testing.T) {
	const link, minimum, card = 2000, 1600, string(cloudlab.Physnet1)
	r.setRules(fmt.Sprintf("{type: minimum_bandwidth, min_kbps: %d}", minimum))
	testlab.Eventually(t, "the uplink's queue, and the flow that chooses it", func() bool {
		return strings.Contains(r.near.Run("tc", "class", "show", "dev", card), fmt.Sprintf("rate %dKbit", minimum)) &&
			strings.Contains(r.near.Switch.Ofctl("-OOpenFlow13", "dump-flows", "br-int"), "set_queue:")
	})
	r.settle()
	// A veth pair has no speed, so the class above all queues stands in for that of a card.
	r.near.Run("tc", "class", "change", "dev", card, "classid", "1:fffe", "htb", "rate", fmt.Sprint(link, "kbit"))

	assertRate(t, "kbit/s beside an idle minimum", way{r.neighbour, r.remote}.kbps(t, link), 0.8*link, 1.1*link)
	r.subject.AwaitPing(r.remote.IP)
	r.neighbour.AwaitPing(r.remote.IP)
	arrived := r.remote.Link().Capture()
	took := offer(t, 2*link, way{r.subject, r.remote}, way{r.neighbour, r.remote})
	// What is still queued does not count.
	frames := arrived.Frames()
	share := func(g *cloudlab.Guest) float64 {
		return float64(countFrom(frames, g)) * rateFrame * 8 / 1000 / took.Seconds()
	}
	assertRate(t, "kbit/s with a minimum", share(r.subject), minimum, 1.1*link)
	// HTB shares what is left over in proportion to the minimums, so little of it goes to a port without one.
	assertRate(t, "kbit/s beside it", share(r.neighbour), 1, link-minimum)
}

func assertRate(t *testing.T, what string, got, least, most float64) {
	t.Helper()
	t.Logf("%s: %.0f", what, got)
	if got < least || got > most {
		t.Errorf("%s: want %.0f to %.0f", what, least, most)
	}
}

// way leads from one guest to another.
type way struct{ from, to *cloudlab.Guest }

const (
	// rateFrame is the size of the frames that offer sends, of which udpHeaders are not payload.
	rateFrame  = 1000
	udpHeaders = 42
	rateFiller = "rate"
)

func (w way) sender(t *testing.T, size int) (send func()) {
	conn, to := w.from.ListenPacket("udp4", ":0"), net.UDPAddrFromAddrPort(netip.AddrPortFrom(w.to.IP, 9))
	payload := make([]byte, size-udpHeaders)
	copy(payload, rateFiller)
	return func() {
		_, err := conn.WriteTo(payload, to)
		testlab.Check(t, err)
	}
}

func countFrom(frames [][]byte, g *cloudlab.Guest) (n int) {
	for _, frame := range frames {
		packet := testlab.Decode(frame)
		udp, ok := packet.TransportLayer().(*layers.UDP)
		if ok && packet.LinkLayer().LinkFlow().Src().String() == g.MAC && bytes.HasPrefix(udp.Payload, []byte(rateFiller)) {
			n++
		}
	}
	return n
}

// offer sends at a rate along each way for two seconds, and returns how long that really took.
func offer(t *testing.T, kbps int, ways ...way) time.Duration {
	var senders []func()
	for _, w := range ways {
		senders = append(senders, w.sender(t, rateFrame))
	}
	const window = 2 * time.Second
	gap := rateFrame * 8 * time.Millisecond / time.Duration(kbps)
	ticker := time.NewTicker(gap)
	defer ticker.Stop()
	began := time.Now()
	for sent := time.Duration(0); sent < window; sent += gap {
		if time.Since(began) < sent {
			<-ticker.C
		}
		for _, send := range senders {
			send()
		}
	}
	return time.Since(began)
}

// kbps offers a rate, and returns that which arrived meanwhile.
func (w way) kbps(t *testing.T, offered int) float64 {
	w.from.AwaitPing(w.to.IP)
	arrived := w.to.Link().Capture()
	took := offer(t, offered, w)
	return float64(countFrom(arrived.Frames(), w.from)) * rateFrame * 8 / 1000 / took.Seconds()
}

// assertPacketRate floods a meter whose burst is one second's worth, and then the other direction, which has none.
func (w way) assertPacketRate(t *testing.T, what string, perSecond float64) {
	t.Helper()
	const offered = 5000
	flood := func(w way) (passed float64, took time.Duration) {
		w.from.AwaitPing(w.to.IP)
		arrived, send := w.to.Link().Capture(), w.sender(t, 64)
		// The datapath then has its flows, without which it would lose some of a flood.
		send()
		testlab.Eventually(t, "the first packet", func() bool { return countFrom(arrived.Frames(), w.from) > 0 })
		arrived.Reset()
		began := time.Now()
		for range offered {
			send()
		}
		w.from.AwaitPing(w.to.IP) // It follows the rest.
		took = time.Since(began)
		return float64(countFrom(arrived.Frames(), w.from)), took
	}
	passed, took := flood(w)
	assertRate(t, fmt.Sprintf("%s packets in %v", what, took), passed, perSecond, min(perSecond*(1+took.Seconds()), 0.8*offered))
	passed, _ = flood(way{w.to, w.from})
	assertRate(t, what+" packets the other way", passed, 0.95*offered, offered)
}
