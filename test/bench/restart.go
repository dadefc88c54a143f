package main

import (
	"fmt"
	"strings"
	"time"
)

const staticFlows = "[agent]\nextensions = static_flows\n"

func restartTyped(b *bench) {
	h := b.newHost(b.self, fmt.Sprintf("[agent]\nextensions = bench\n[bench]\nflows = %d", manyFlows))
	b.restart(h, "typed values", 0)
}

func restartEachPort(b *bench) {
	const ports = 100
	var file strings.Builder
	for n := range manyFlows / ports {
		text := sample(n).String()
		own := fmt.Sprintf("in_port=%d,", 1+n%100)
		if !strings.Contains(text, own) {
			b.Fatalf("%s has no %s", text, own)
		}
		fmt.Fprintf(&file, "- bridge: br-int\n  each_port: true\n  flow: %s\n", strings.Replace(text, own, "in_port={ofport},", 1))
	}
	h := b.newHost(b.agent, staticFlows+tunnelling)
	h.Write("static-flows.yaml", file.String())
	h.Write("network.yaml", oneNetwork+localPorts(ports))
	h.plug(ports)
	b.restart(h, "each_port entries", ports)
}

func restartPlain(b *bench) {
	h := b.newHost(b.agent, staticFlows)
	h.Write("static-flows.yaml", sampleText("- bridge: br-int\n  flow: "))
	b.restart(h, "plain entries", 0)
}

// restart has the host's agent install its flows, and then measures restarts.
func (b *bench) restart(h *host, source string, ports int) {
	const memoryTarget, timeTarget = 150, 2
	first := h.start(extensionSynced)
	h.awaitActive(ports)
	if n := h.count(inBenchTable); n != manyFlows {
		b.Fatalf("the switch has %d of the %d flows", n, manyFlows)
	}
	b.awaitQuiet(h.Agent, h.Vswitchd)
	installPeak := h.peakMB()
	restartPeak := 0
	progress("first start %s, %d MB", short(first), installPeak)

	var ourTimes, peerTimes []time.Duration
	var counted uint64
	written := h.written(func() {
		for round := range b.rounds {
			b.stop(h.Agent)
			inTurn(round, func() {
				ourTimes = append(ourTimes, h.start(extensionSynced))
				b.awaitQuiet(h.Vswitchd)
			}, func() {
				peerTimes = append(peerTimes, h.timeOfctl("dump-flows", "br-int"))
				b.awaitQuiet(h.Vswitchd)
			})
			added, deleted := h.Control().Written()
			counted = counted + added + deleted
			restartPeak = max(restartPeak, h.peakMB())
			progress("restart %s (CPU %s), %d MB; ovs-ofctl %s", short(ourTimes[round]), short(b.cpu(h.Agent)), h.peakMB(), short(peerTimes[round]))
		}
	})

	what := "100,000 flows from " + source
	times := ratio(median(ourTimes), median(peerTimes))
	b.report(row{
		"restart, " + what + ": flows written", fmt.Sprint(counted), fmt.Sprint("seen by the switch: ", written), "0", counted == 0 && written == 0,
	})
	b.report(row{
		"restart, " + what + ": in sync", fmt.Sprintf("%s, %.2f× as long", short(median(ourTimes)), times),
		"ovs-ofctl dump-flows: " + short(median(peerTimes)), fmt.Sprintf("at most %d× as long", timeTarget), times <= timeTarget,
	})
	b.report(row{
		"peak memory, " + what, fmt.Sprintf("%d MB at first, %d MB on restart", installPeak, restartPeak), "",
		fmt.Sprintf("under %d MB", memoryTarget), max(installPeak, restartPeak) < memoryTarget,
	})
}
