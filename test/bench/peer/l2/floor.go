package main

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// bare makes calls in the agent's name, and does nothing else.
type bare struct {
	*cloud
	bus   *oslo.Bus
	rules chan time.Time
}

// measureFloor finds the time that the server takes by itself. The agent has registered
// the host and wired one guest, and is now stopped.
func (c *cloud) measureFloor(f *figures) {
	c.agent.Kill()
	// The server must not take the host for dead meanwhile.
	c.server.SQL("update agents set heartbeat_timestamp = utc_timestamp() + interval 1 hour")
	b := c.connectBare()

	at := time.Now()
	for batch := range slices.Chunk(c.burst, 20) {
		c.Check(b.reportUp(batch...))
	}
	f.burstActive = c.untilActive(fine, c.burst...).Sub(at)
	progress("%d ports: ACTIVE in %s", len(c.burst), short(f.burstActive))

	var active []time.Duration
	for _, p := range c.single {
		c.settle()
		active = append(active, b.activate(p))
	}
	f.oneActive = median(active)
	progress("one port: ACTIVE in %s", short(f.oneActive))

	c.settle()
	at = time.Now()
	c.allow(4242)
	select {
	case heard := <-b.rules:
		f.rule = heard.Sub(at)
	case <-time.After(patience):
		c.Fatalf("the new rule was never pushed")
	}
	progress("a new rule: pushed in %s", short(f.rule))

	c.settle()
	f.restartServerCPU = c.traffic(func() {
		at = time.Now()
		// The group's members are the host's ports, so one pull brings both.
		b.pull("Port", pullFilter{Groups: []string{c.group}})
		b.pull("SecurityGroup", pullFilter{IDs: []string{c.group}})
		f.restart = time.Since(at) + b.activate(c.late)
		c.settle()
	}).serverCPU
	progress("restart: %s, server CPU %s", short(f.restart), short(f.restartServerCPU))
}

func (c *cloud) connectBare() *bare {
	cfg, err := config.Load(c.host.Configure(cloudlab.AgentConfig{}), nil)
	c.Check(err)
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	b := &bare{cloud: c, rules: make(chan time.Time, 2)}
	b.bus, err = oslo.New(cfg, logrus.NewEntry(quiet))
	c.Check(err)
	// The server pushes in its own version, which is 1.2 in Neutron 21 and 1.3 in 26.
	for _, version := range []string{"1.2", "1.3"} {
		b.bus.Serve(oslo.Endpoint{Topic: "neutron-vo-SecurityGroupRule-" + version, Queues: oslo.Fanout, Version: "1.1", Methods: map[string]oslo.Handler{
			"push": func(context.Context, oslo.Request) (any, error) { b.rules <- time.Now(); return nil, nil },
		}})
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	var running sync.WaitGroup
	// Run dials from its own goroutine, and so from the host. If it cannot get there, no connection comes.
	running.Go(func() { _ = c.host.Do(func() error { b.bus.Run(ctx, func(error) {}); return nil }) })
	c.Cleanup(func() { cancel(); running.Wait() })
	c.Check(b.bus.AwaitConnection(ctx))
	return b
}

func (b *bare) call(version, method string, args any) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return b.bus.Call(ctx, oslo.Target{Topic: "q-plugin", Version: version}, method, args, nil)
}

func (b *bare) reportUp(ports ...cloudlab.Port) error {
	return b.call("1.9", "update_device_list", struct {
		Up      []string `json:"devices_up"`
		Down    []string `json:"devices_down"`
		AgentID string   `json:"agent_id"`
		Host    string   `json:"host"`
	}{ids(ports), []string{}, "ovs-agent-" + b.host.Name, b.host.Name})
}

// activate returns the time until the port is ACTIVE, which is before the call returns.
func (b *bare) activate(p cloudlab.Port) time.Duration {
	at := time.Now()
	returned := make(chan error, 1)
	go func() { returned <- b.reportUp(p) }()
	took := b.untilActive(2*fine, p).Sub(at)
	b.Check(<-returned)
	return took
}

type pullFilter struct {
	IDs    []string `json:"id,omitempty"`
	Groups []string `json:"security_group_ids,omitempty"`
}

func (b *bare) pull(objectType string, filter pullFilter) {
	b.Check(b.call("1.1", "bulk_pull", struct {
		Type    string     `json:"resource_type"`
		Version *string    `json:"version"`
		Filter  pullFilter `json:"filter_kwargs"`
	}{objectType, nil, filter}))
}
