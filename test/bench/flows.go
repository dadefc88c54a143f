package main

import (
	"fmt"
	"net/rpc"
	"regexp"
	"strings"
	"time"

	"github.com/digitalocean/go-openvswitch/ovs"

	"github.com/l2agent/l2agent/internal/testlab"
)

const manyFlows = 100_000

var inBenchTable = fmt.Sprint("table=", benchTable)

// startExtension starts an agent with the bench extension, and returns the way to make and time a request.
func (b *bench) startExtension() (h *host, request func(method string, n int) time.Duration) {
	h = b.newHost(b.self, "")
	h.Configure("[agent]\nextensions = bench\n[bench]\nsocket = " + h.Path("bench.sock"))
	h.start(extensionSynced)
	var client *rpc.Client
	testlab.Eventually(b, "the bench extension to listen", func() bool {
		client, _ = rpc.Dial("unix", h.Path("bench.sock"))
		return client != nil
	})
	return h, func(method string, n int) (took time.Duration) {
		b.Check(client.Call("Requests."+method, n, &took))
		return took
	}
}

// newPeerHost returns a switch with an empty br-int and no agent.
func (b *bench) newPeerHost() *host {
	h := b.newHost(b.agent, "")
	h.AddBridge("br-int")
	return h
}

var cookies = regexp.MustCompile(`cookie=\w+, `)

// checkSame makes sure that both sides did the same work.
func (b *bench) checkSame(ours, peer *host, n int) {
	// All of ours have one cookie, so the order holds without it.
	got := cookies.ReplaceAllString(ours.Flows("br-int", inBenchTable), "")
	want := peer.Flows("br-int", inBenchTable)
	if ours.count(inBenchTable) != n || got != want {
		b.Fatalf("the switches should have the same %d flows; ours has:\n%.500s\nand the peer's:\n%.500s", n, got, want)
	}
}

func oneFlow(b *bench) {
	const batches, batchSize = 20, 20
	ours, request := b.startExtension()
	peer := b.newPeerHost()
	client := ovs.New(ovs.Protocols([]string{ovs.ProtocolOpenFlow14}))
	var ourTimes, peerTimes []time.Duration
	for batch := range batches {
		first := batch * batchSize
		inTurn(batch, func() {
			for n := first; n < first+batchSize; n++ {
				ourTimes = append(ourTimes, request("AddOne", n))
			}
		}, func() {
			for n := first; n < first+batchSize; n++ {
				began := time.Now()
				b.Check(client.OpenFlow.AddFlow("unix:"+peer.MgmtSocket("br-int"), peerSample(n)))
				peerTimes = append(peerTimes, time.Since(began))
			}
		})
	}
	b.checkSame(ours, peer, batches*batchSize)
	b.reportFaster("one flow, acknowledged", ourTimes, "go-openvswitch", peerTimes, 10)
}

// peerSample is sample in go-openvswitch's terms.
func peerSample(n int) *ovs.Flow {
	return &ovs.Flow{
		Table: benchTable, Priority: 100, InPort: 1 + n%100, Protocol: ovs.ProtocolTCPv4,
		Matches: []ovs.Match{ovs.NetworkSource(sampleClient(n).String()), ovs.TransportDestinationPort(443)},
		Actions: []ovs.Action{ovs.SetField(fmt.Sprint(n), "reg0"), ovs.Resubmit(0, benchTable+1)},
	}
}

func (b *bench) reportFaster(what string, ours []time.Duration, peerName string, peer []time.Duration, target float64) {
	times := ratio(median(peer), median(ours))
	b.report(row{
		what, fmt.Sprintf("%s, %.2f× faster", short(median(ours)), times), peerName + ": " + short(median(peer)),
		fmt.Sprintf("%g× faster", target), times >= target,
	})
}

// sampleText returns the samples in ovs-ofctl's syntax, each after a prefix.
func sampleText(prefix string) string {
	var text strings.Builder
	for n := range manyFlows {
		text.WriteString(prefix + sample(n).String() + "\n")
	}
	return text.String()
}

func bulk(b *bench) {
	text := sampleText("")
	var ourTimes, peerTimes []time.Duration
	for round := range b.rounds {
		// New switches, as one that has held many flows already has the memory for them.
		ours, request := b.startExtension()
		peer := b.newPeerHost()
		peer.Write("flows.txt", text)
		inTurn(round, func() {
			ourTimes = append(ourTimes, request("AddMany", manyFlows))
			b.awaitQuiet(ours.Vswitchd, ours.Agent)
		}, func() {
			peerTimes = append(peerTimes, peer.timeOfctl("--bundle", "add-flows", "br-int", peer.Path("flows.txt")))
			b.awaitQuiet(peer.Vswitchd)
		})
		progress("l2agent %s (CPU: agent %s, switch %s); ovs-ofctl %s (CPU: switch %s)", short(ourTimes[round]),
			short(b.cpu(ours.Agent)), short(b.cpu(ours.Vswitchd)), short(peerTimes[round]), short(b.cpu(peer.Vswitchd)))
		if round == 0 {
			b.checkSame(ours, peer, manyFlows)
		}
		ours.remove()
		peer.remove()
	}
	b.reportFaster("100,000 flows from typed values", ourTimes, "ovs-ofctl --bundle add-flows", peerTimes, 1.5)
}
