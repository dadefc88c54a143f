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
	"text/tabwriter"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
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
		w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintf(w, "%d ports, %d chassis\tload\tmemory\tpeak\n", *ports, *chassis)
		for _, r := range results {
			fmt.Fprintf(w, "%s\t%.1f s\t%.0f MB\t%.0f MB\n", r.name, r.load.Seconds(), r.loaded, r.peak)
		}
		c.check(w.Flush())
		fmt.Println("The monitor's peak includes a full listing, and a reload of both databases. Python's is that of its first load.")
		if peak := results[0].peak; peak >= targetMB {
			p.Fatalf("the monitor's peak of %.0f MB misses the target of %d MB", peak, targetMB)
		}
	}) {
		os.Exit(1)
	}
}

func (c *cloud) monitor() result {
	dir := testlab.TempDir(c.t)
	program, conf := filepath.Join(dir, "ovnmonitor"), filepath.Join(dir, "monitor.conf")
	if out, err := exec.Command("go", "build", "-o", program, "github.com/l2agent/l2agent/cmd/ovnmonitor").CombinedOutput(); err != nil {
		c.t.Fatalf("%v: %s", err, out)
	}
	c.check(os.WriteFile(conf, fmt.Appendf(nil, "[DEFAULT]\nstate_path = %s\n[ovn]\novn_nb_connection = %s\novn_sb_connection = %s\n",
		dir, c.NB.Remote(), c.SB.Remote()), 0o600))
	ctx, client := context.Background(), control.NewClient(program+".sock")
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
	c.check(err)
	agents, err := control.Get[[]control.NetworkAgent](ctx, client, control.RouteMonitorAgents)
	c.check(err)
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
	r.peak = c.memory(p, "VmHWM")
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
	return result{name: name, load: time.Since(began), loaded: c.memory(p, "VmRSS"), peak: c.memory(p, "VmHWM")}
}

func (c *cloud) memory(p *testlab.Process, field string) (megabytes float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	c.check(err)
	_, after, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(after, &megabytes)
	c.check(err)
	return megabytes * 1024 / 1e6
}
