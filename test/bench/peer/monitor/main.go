// Command monitor measures ovnmonitor on a large cloud, beside Python's OVSDB library holding the same tables.
//
//	go run ./test/bench/peer/monitor [-ports 50000] [-chassis 2000]
//
// The peer is only the library, with no Neutron around it. It exits with 1 if the target is missed.
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	targetMB = 300
	patience = 15 * time.Minute
	python   = "/usr/bin/python3"
)

//go:embed idl.py
var idlScript string

// result is one program's figures. Memory is resident, in MB.
type result struct {
	name         string
	load         time.Duration
	loaded, peak float64
}

func main() {
	ports := flag.Int("ports", 50000, "the number of logical ports, all bound")
	chassis := flag.Int("chassis", 2000, "the number of chassis, each with a metadata agent")
	whole := flag.Bool("all-columns", false, "also run the peer with every column, as Neutron does")
	flag.Parse()
	if *ports < 1 || *chassis < 1 {
		fmt.Fprintln(os.Stderr, "-ports and -chassis must be at least 1")
		os.Exit(2)
	}
	if !testlab.RunAsTest(func(p *testlab.Runner) {
		c := newCloud(p, *ports, *chassis)
		results := []result{c.monitor(), c.idl("Python IDL, same columns", "some")}
		if *whole {
			results = append(results, c.idl("Python IDL, all columns", "all"))
		}
		t := table.New(os.Stdout, fmt.Sprintf("%d ports, %d chassis", *ports, *chassis), "load", "memory", "peak")
		for _, r := range results {
			t.Row(r.name, fmt.Sprintf("%.1f s", r.load.Seconds()), fmt.Sprintf("%.0f MB", r.loaded), fmt.Sprintf("%.0f MB", r.peak))
		}
		testlab.Check(c.t, t.Flush())
		fmt.Println("The monitor's peak includes a full listing, and a reload of both databases. Python's is that of its first load.")
		if peak := results[0].peak; peak >= targetMB {
			p.Fatalf("the monitor's peak of %.0f MB misses the target of %d MB", peak, targetMB)
		}
	}) {
		os.Exit(1)
	}
}

func (c *cloud) monitor() result {
	program := agentlab.Build(c.t, "ovnmonitor")
	dir := filepath.Dir(program)
	conf := testlab.WriteFile(c.t, filepath.Join(dir, "monitor.conf"),
		fmt.Sprintf("[DEFAULT]\nstate_path = %s\n[ovn]\novn_nb_connection = %s\novn_sb_connection = %s\n", dir, c.NB.Remote(), c.SB.Remote()))
	ctx := context.Background()
	client := control.NewClient(program + ".sock")
	state := func(want string) func() bool {
		return func() bool {
			status, err := control.Get[control.MonitorStatus](ctx, client, control.RouteMonitorStatus)
			return err == nil && status.State == want && status.ActivePorts == c.ports
		}
	}
	p := testlab.NewProcess(c.t, program+".log", func() *exec.Cmd {
		return exec.Command(program, "--config-file", conf, "--config-dir", testlab.TempDir(c.t))
	}, state(control.Watching))
	defer p.Kill()
	r := c.load("ovnmonitor", p)

	ports, err := control.Get[[]control.LogicalPort](ctx, client, control.RouteMonitorPorts)
	testlab.Check(c.t, err)
	agents, err := control.Get[[]control.NetworkAgent](ctx, client, control.RouteMonitorAgents)
	testlab.Check(c.t, err)
	if len(ports) != c.ports || ports[0].Host == "" || len(agents) != 2*c.chassis {
		c.t.Fatalf("the monitor lists %d ports and %d agents", len(ports), len(agents))
	}
	for _, db := range []*cloudlab.Database{c.NB, c.SB} {
		db.Members[0].Kill()
	}
	testlab.Within(c.t, patience, "the monitor to notice", state(control.Degraded))
	for _, db := range []*cloudlab.Database{c.NB, c.SB} {
		db.Members[0].Launch()
	}
	p.AwaitReady(patience)
	r.peak = c.megabytes(p.PeakMemory())
	return r
}

func (c *cloud) idl(name, columns string) result {
	var p *testlab.Process
	p = testlab.NewProcess(c.t, filepath.Join(c.Dir, "idl-"+columns+".log"), func() *exec.Cmd {
		return exec.Command(python, "-c", idlScript, columns, cloudlab.OVNSchema("nb"), c.NB.Remote(), cloudlab.OVNSchema("sb"), c.SB.Remote())
	}, func() bool { return strings.Contains(p.Log(), "loaded") })
	defer p.Kill()
	r := c.load(name, p)
	if want := fmt.Sprintln("loaded", c.ports, c.ports, c.chassis); !strings.Contains(p.Log(), want) {
		c.t.Fatalf("the peer says %q, want %q", p.Log(), want)
	}
	return r
}

func (c *cloud) load(name string, p *testlab.Process) result {
	began := time.Now()
	p.Launch()
	p.AwaitReady(patience)
	return result{name: name, load: time.Since(began), loaded: c.megabytes(p.Memory()), peak: c.megabytes(p.PeakMemory())}
}

func (c *cloud) megabytes(size int) float64 {
	if size == 0 {
		c.t.Fatalf("the program has ended")
	}
	return float64(size) / 1e6
}
