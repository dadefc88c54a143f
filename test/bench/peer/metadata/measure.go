package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const patience = 3 * time.Minute

func measure(p *testlab.Runner, program string, networks int) (f figures) {
	fmt.Println("==", filepath.Base(program))
	h := cloudlab.NewOVNHost(p, cloudlab.OVNOptions{})
	south := follow(p, ovsdb.Southbound, h.OVN.SB.Remote(), map[string][]string{"Port_Binding": {"logical_port", "chassis"}, "Chassis_Private": {"external_ids"}})
	local := follow(p, ovsdb.OpenVSwitch, h.Switch.DB(), map[string][]string{"Interface": {"name", "ofport"}})

	before := processes()
	agents := func() []string {
		return slices.DeleteFunc(processes(), func(dir string) bool { return slices.Contains(before, dir) })
	}
	agent := h.Agent(program, fmt.Sprintf("[agent]\nroot_helper = env\n[oslo_concurrency]\nlock_path = %s\n[DEFAULT]\nuse_stderr = true", h.StatePath))
	agent.Launch()
	await := func(what string, ok func() bool) time.Time {
		for end := time.Now().Add(patience); !ok(); time.Sleep(time.Millisecond) {
			if !agent.Running() || time.Now().After(end) {
				p.Fatalf("waiting for %s; the agent's log ends:\n%s", what, agent.Tail(20))
			}
		}
		return time.Now()
	}
	await("the agent to register", func() bool {
		return south.First("Chassis_Private").Key("external_ids", "neutron:ovn-metadata-id") != ""
	})

	for i := range networks {
		n := h.AddNetwork(i+1, cloudlab.MetadataPort4+"/24")
		guest := h.NewGuest(h.AddPort(n, fmt.Sprint("vm", i), "203.0.113.5/24"))
		h.OVN.Nbctl("--wait=hv", "sync")
		h.Switch.Vsctl("--no-wait", "add-port", "br-int", guest.Tap, "--", "set", "Interface", guest.Tap, "external_ids:iface-id="+guest.PortID)
		await("the port to be bound", func() bool { return !south.when("bound " + guest.PortID).IsZero() })
		await("the veth to be plugged", func() bool { return !local.when("plugged " + n.Tap()).IsZero() })
		served := await("a socket to listen", n.Listens)
		if i == 0 {
			f.oneMiB, _ = settledMemory(p, agents)
		} else {
			f.delays = append(f.delays, served.Sub(south.when("bound "+guest.PortID)))
		}
	}
	f.allMiB, f.processes = settledMemory(p, agents)
	return f
}

// follower notes when ports are bound and plugged, as the server tells of it.
type follower struct {
	*ovsdb.Client
	mu    sync.Mutex
	times map[string]time.Time
}

func follow(p *testlab.Runner, database, endpoint string, tables map[string][]string) *follower {
	f := &follower{times: map[string]time.Time{}}
	f.Client = ovsdb.New(ovsdb.Options{Database: database, Endpoints: []string{endpoint}, OnUpdate: func(u ovsdb.Update) {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, c := range u.Changes {
			if c.Old.Empty("chassis") && !c.New.Empty("chassis") {
				f.times["bound "+c.New.Text("logical_port")] = time.Now()
			} else if c.New.Int("ofport") > 0 {
				f.times["plugged "+c.New.Text("name")] = time.Now()
			}
		}
	}})
	for table, columns := range tables {
		f.Watch(table, ovsdb.Where{}, columns...)
	}
	ctx, cancel := context.WithCancel(context.Background())
	p.Cleanup(cancel)
	go f.Run(ctx)
	return f
}

func (f *follower) when(what string) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.times[what]
}

// processes lists the folders in /proc, which holds only what this program has started.
func processes() []string {
	dirs, _ := filepath.Glob("/proc/[0-9]*") // The pattern is well formed.
	return dirs
}

// settledMemory waits until two readings a second apart agree, so that no passing helper is counted.
func settledMemory(p *testlab.Runner, dirs func() []string) (mib float64, count int) {
	testlab.Within(p, patience, "the memory to settle", func() bool {
		time.Sleep(time.Second)
		last := mib
		mib, count = 0, 0
		for _, dir := range dirs() {
			if size := testlab.PSS(filepath.Base(dir)); size > 0 {
				mib += float64(size) / (1 << 20)
				count++
			}
		}
		return mib > 0.99*last && mib < 1.01*last
	})
	return mib, count
}
