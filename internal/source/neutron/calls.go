package neutron

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

const (
	aliveMethod  = "has_alive_neutron_server"
	pullMethod   = "bulk_pull"
	statusMethod = "update_device_list"
)

var errNoResult = errors.New("the server's answer is empty")

// calls is what is known of the server from its answers.
type calls struct {
	ready      bool
	aliveCheck retry
	answers    uint64
	// returnedTypes holds the types of which the server has returned an object.
	returnedTypes set.Set[string]
	// timeouts holds, by method, those that have grown beyond rpc_response_timeout.
	timeouts map[string]time.Duration
	// problems holds the methods whose last call failed.
	problems map[string]string
}

// call invokes a method. Its timeout doubles each time that it runs out, since the server carries out
// a call even when the caller has given up.
func (s *Source) call(ctx context.Context, to oslo.Target, method string, args, result any) error {
	s.mu.Lock()
	timeout := max(s.timeouts[method], s.cfg.RPC.ResponseTimeout)
	s.mu.Unlock()
	began := time.Now()
	err := s.callWithin(ctx, timeout, to, method, args, result)

	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, context.DeadlineExceeded) {
		s.timeouts[method] = min(2*timeout, s.cfg.RPC.ResponseMaxTimeout)
	} else if err == nil && time.Since(began) < s.cfg.RPC.ResponseTimeout/2 {
		delete(s.timeouts, method)
	}
	return err
}

func (s *Source) callWithin(ctx context.Context, timeout time.Duration, to oslo.Target, method string, args, result any) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := s.bus.Call(limited, to, method, args, result)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within %s; check neutron-server: %w", timeout, err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		s.answers++
		delete(s.problems, method)
		if method != aliveMethod {
			s.setReady()
		}
	case ctx.Err() == nil && !errors.Is(err, oslo.ErrDown) && !lacksPlugin(args, err):
		s.log.WithError(err).Warn("call to the server failed")
		if method != aliveMethod || !s.ready {
			s.problems[method] = err.Error()
		}
	}
	return err
}

func (s *Source) serverProblem() string {
	// A failed call stops being a problem when there is nothing left to make it for.
	if len(s.cache.needs.open)+len(s.l2pop.sweeping) == 0 {
		delete(s.problems, pullMethod)
	}
	if len(s.reports.waiting)+s.reports.urgent+len(s.l2pop.needRefresh) == 0 {
		delete(s.problems, statusMethod)
	}
	switch {
	case len(s.problems) > 0:
		return slices.Min(slices.Collect(maps.Values(s.problems)))
	case !s.ready:
		return "waiting for neutron-server to answer"
	case s.dvr.lacking():
		return "waiting for neutron-server to give this host its DVR MAC"
	case s.state.entriesErr != nil:
		return s.state.entriesErr.Error()
	}
	return cmp.Or(s.cache.needs.serverError(), s.extensionBus.problem())
}

func (s *Source) setReady() {
	if !s.ready {
		s.ready, s.changes.ready = true, true
		delete(s.problems, aliveMethod)
	}
}

// nextAliveCheck asks for a sign of life, so that a host with nothing else to ask becomes ready.
func (s *Source) nextAliveCheck(a *alarm) job {
	if s.ready || !a.due(s.aliveCheck.at) {
		return nil
	}
	return func(ctx context.Context) {
		// A server without its database answers false.
		var alive bool
		err := s.call(ctx, oslo.Target{Topic: reportsTopic, Version: "1.2"}, aliveMethod, struct{}{}, &alive)
		s.update(func() {
			if err == nil && alive {
				s.setReady()
			} else {
				s.aliveCheck.fail(time.Now())
			}
		})
	}
}

func (s *Source) agentID() string { return "ovs-agent-" + s.cfg.Host }
