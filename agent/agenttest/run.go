package agenttest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/l2agent/l2agent/agent/internal/app"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/source/extbus"
	"github.com/l2agent/l2agent/internal/testlab"
)

// run is one life of the agent.
type run struct {
	cancel  context.CancelFunc
	service *app.Service
	// bus is nil unless the host has one, and reported until an extension has reported something.
	bus      *extbus.Bus
	reported atomic.Pointer[extbus.Entries]
	// err says why it ended, once done is closed.
	done chan struct{}
	err  error
}

func (h *Host) start() {
	h.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	r := &run{cancel: cancel, done: make(chan struct{})}
	h.agent = r

	// The program prints its refusals. They are caught on the way, to reach the test that caused them.
	var refusal error
	plain := app.Program(h.defs)
	made := make(chan *app.Service, 1)
	program := plain
	program.Load = func(args, environ []string) (cfg *config.Config, err error) {
		cfg, refusal = plain.Load(args, environ)
		if cfg != nil {
			cfg.OVS.TunnelsFromAnyAddress = h.paired()
		}
		return cfg, refusal
	}
	program.Sections = func(cfg *config.Config) error {
		err := plain.Sections(cfg)
		refusal = errors.Join(refusal, err)
		return err
	}
	program.New = func(p *daemon.Process) (s daemon.Service, err error) {
		s, refusal = plain.New(p)
		if refusal != nil {
			return s, refusal
		}
		service := s.(*app.Service)
		if h.bus != nil {
			r.bus = h.bus.lend(r, h.name(), p.Config.RPC.ResponseTimeout, p.Log)
			service.Bus = r.bus
		}
		made <- service
		return s, nil
	}
	go func() {
		defer close(r.done)
		code := program.Command(ctx, []string{"--config-file", h.sw.Path(testlab.ConfigFile)}, h.sw.Env())
		r.err = errors.Join(fmt.Errorf("the agent has exited with code %d", code), refusal)
	}()
	select {
	case r.service = <-made:
	case <-r.done:
		h.t.Fatalf("%v", r.err)
	}
	h.await("the agent to set up the switch", func(s control.Status) bool { return s.State != control.Starting })
}

func (h *Host) stop() {
	h.t.Helper()
	h.agent.cancel()
	select {
	case <-h.agent.done:
	case <-time.After(2 * testlab.Patience):
		h.t.Fatalf("the agent does not stop")
	}
}

// await waits for a status that ok accepts. It gives up at once if the agent has exited, and else with
// the agent's problems.
func (h *Host) await(what string, ok func(control.Status) bool) (status control.Status) {
	h.t.Helper()
	accepted := false
	defer func() {
		if !accepted && len(status.Problems) > 0 {
			h.t.Logf("the agent's problems: %q", status.Problems)
		}
	}()
	testlab.Eventually(h.t, what, func() bool {
		select {
		case <-h.agent.done:
			h.t.Fatalf("%v", h.agent.err)
		default:
		}
		ctx, cancel := context.WithTimeout(context.Background(), testlab.Patience)
		defer cancel()
		var err error
		status, err = h.control.Status(ctx)
		accepted = err == nil && ok(status)
		return accepted
	})
	return status
}
