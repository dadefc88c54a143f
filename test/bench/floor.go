package main

import (
	"bufio"
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/testlab"
)

// floorHost has the agent's flows, but in the agent's place the least that any program must do for a port.
type floorHost struct {
	*portHost
	rows *bufio.Scanner
	conn *openflow.Conn
}

func portFloor(b *bench) {
	const target = 1.15
	for _, size := range []int{200, 1000} {
		extra := 3 * b.rounds
		network := oneNetwork + localPorts(size+extra, "all") + "security_groups:\n  - id: all\n    rules:\n" + rule("direction: egress")
		ours, floor := b.newPortHost(size, firewall, network), b.newFloorHost(b.newPortHost(size, firewall, network))
		for n := range extra {
			inTurn(n, func() { ours.addPort(n) }, func() { floor.addPort(n) })
		}
		times := ratio(median(ours.wall), median(floor.wall))
		b.report(row{
			fmt.Sprintf("one port wired beside %d", size), fmt.Sprintf("%s, %.2f× as long", short(median(ours.wall)), times),
			"one flow when the port appears: " + short(median(floor.wall)), fmt.Sprintf("at most %.2f×", target), times <= target,
		})
		ours.remove()
		floor.remove()
	}
}

func (b *bench) newFloorHost(h *portHost) *floorHost {
	b.stop(h.Agent)
	monitor := testlab.Command(context.Background(), h.Env(), "ovsdb-client", "--format=csv", "monitor", h.DB(), "Interface", "name,ofport,!initial")
	rows, err := monitor.StdoutPipe()
	b.Check(err)
	b.Check(monitor.Start())
	conn, err := openflow.Dial(context.Background(), h.MgmtSocket("br-int"), openflow.Handlers{})
	b.Check(err)
	hostScope{b.Runner, h.host}.Cleanup(func() { _, _, _ = conn.Close(), monitor.Process.Kill(), monitor.Wait() })
	return &floorHost{h, bufio.NewScanner(rows), conn}
}

func (h *floorHost) addPort(n int) {
	const unusedTable = 250
	p := port(h.size + n)
	hasOFPort := regexp.MustCompile(p.name() + `,\d+`)
	h.b.awaitQuiet(h.Vswitchd)
	began := time.Now()
	h.Vsctl(append([]string{"--no-wait"}, p.plugArgs()...)...)
	for !hasOFPort.Match(h.rows.Bytes()) {
		if !h.rows.Scan() {
			h.b.Fatalf("ovsdb-client has ended")
		}
	}
	h.b.Check(h.conn.Commit(context.Background(), []openflow.FlowMod{{Command: openflow.Add, Table: unusedTable, Priority: uint16(n)}}))
	h.wall = append(h.wall, time.Since(began))
	h.Unplug(p.name())
}
