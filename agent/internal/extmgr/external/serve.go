package external

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/extapi"
)

const maxScopeName = 255

var empty = json.RawMessage("{}")

// serve takes a program's messages in order, one at a time, and returns why it stopped.
func (x *Extension) serve(ctx context.Context, s *session, log *logrus.Entry) error {
	if err := x.awaitHello(s); err != nil {
		return err
	}
	log.Info("the extension's program has connected")

	syncCtx, stopSync := context.WithCancel(ctx)
	var syncing sync.WaitGroup
	x.attach(s)
	syncing.Go(func() { x.sync(syncCtx, s, log) })
	err := x.dispatch(ctx, s)

	x.mu.Lock()
	x.session = nil
	x.mu.Unlock()
	stopSync()
	s.finish(err)
	syncing.Wait()
	if ctx.Err() == nil {
		x.reportNotConnected()
	}
	return err
}

func (x *Extension) awaitHello(s *session) error {
	if err := s.spend(resyncTokens); err != nil {
		return err
	}
	_ = s.conn.SetReadDeadline(time.Now().Add(s.timeout)) // If this fails, so does the read.
	m, err := s.read()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return refuse(codeRequest, "there was no hello within %s", s.timeout)
	} else if err != nil {
		return err
	}
	if m.Method != "hello" || m.ID == nil {
		return refuse(codeRequest, "the first message must be the request hello")
	}
	// Fields that are unknown are let pass, so that a newer program hears that the version is the trouble.
	var hello helloParams
	err = json.Unmarshal(m.Params, &hello)
	switch {
	case err != nil:
		err = refuse(codeParams, "hello takes a protocol and a name: %v", err)
	case hello.Protocol != protocol:
		err = refuse(codeVersion, "this agent speaks protocol %d, not %d", protocol, hello.Protocol)
	case hello.Name != x.name:
		err = refuse(codeDenied, "this is the socket of %s, not of %q; each name in [agent] external_extensions has its own", x.name, hello.Name)
	}
	s.answer(m, encode(x.hello), err)
	if err != nil {
		return errors.New(err.Error()) // Not as an *rpcError, since the program has been told.
	}
	x.serviceOnly.Store(hello.ServiceOnly)
	x.api.SetBypassesFilters(hello.BypassesFilters)
	return s.conn.SetReadDeadline(time.Time{})
}

// attach has every port handled by a new session.
func (x *Extension) attach(s *session) {
	x.mu.Lock()
	x.session = s
	x.unhandled = set.Of[string]()
	for _, p := range x.api.Ports() {
		x.unhandled.Add(p.ID)
	}
	x.mu.Unlock()
	x.api.Resync()
}

func (x *Extension) dispatch(ctx context.Context, s *session) error {
	for {
		m, err := s.read()
		if err != nil {
			return err
		}
		switch m.Method {
		case "":
			err = s.deliver(m)
		case "set_flows":
			s.answer(m, empty, x.setFlows(ctx, s, m.Params))
		case "resync":
			err = s.spend(resyncTokens)
			if err == nil {
				x.api.Resync()
				s.answer(m, empty, nil)
			}
		default:
			s.answer(m, nil, refuse(codeMethod, "there is no method %q; after hello there are set_flows and resync", m.Method))
		}
		if err != nil {
			return err
		}
	}
}

// setFlows cannot name a port's scope: flows that came after the port had gone would serve whoever got its number.
func (x *Extension) setFlows(ctx context.Context, s *session, raw json.RawMessage) error {
	params, err := decode[setFlowsParams](raw)
	if err != nil {
		return err
	}
	if params.Scope == "" || len(params.Scope) > maxScopeName {
		return refuse(codeParams, `"scope" must be a name of 1 to %d bytes`, maxScopeName)
	}
	x.scopesMu.Lock()
	defer x.scopesMu.Unlock()
	return x.setScope(ctx, s, params.Scope, params.Flows)
}

// setScope is called with scopesMu held. A scope whose new flows are refused keeps its old ones, also through a sync.
func (x *Extension) setScope(ctx context.Context, s *session, name string, flows flowTexts) error {
	scope := bridge.NamedScope(name)
	err := x.quota.set(ctx, scope, flows)
	x.scopes[name] = s
	if !x.quota.holds(scope) {
		delete(x.scopes, name)
	}
	return err
}

// sync ends a session's start: once it has handled every port and says that it has set all else, whatever
// an earlier program or an earlier run of the agent left may go.
func (x *Extension) sync(ctx context.Context, s *session, log *logrus.Entry) {
	for !x.allHandled() {
		select {
		case <-x.progress:
		case <-time.After(time.Second): // Nothing rings for a port that went before it was handed over.
		case <-ctx.Done():
			return
		}
	}
	for failures := 1; ; failures++ {
		_, err := s.call("sync", empty)
		if err == nil {
			err = x.removeStaleScopes(ctx, s)
		}
		if err == nil {
			break
		}
		if errors.Is(err, extapi.ErrNotConnected) || ctx.Err() != nil {
			return
		}
		x.api.SetProblem(err)
		if !extrun.Retries.Sleep(ctx, failures) {
			return
		}
	}
	x.synced.Store(true)
	// The agent asks Synced again after a callback.
	if x.api.Do(ctx, func(context.Context) error { return nil }) == nil {
		x.api.SetProblem(nil)
		log.Info("the extension's program has synced")
	}
}

func (x *Extension) allHandled() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	for id := range x.unhandled {
		if _, there := x.api.Port(id); there {
			return false
		}
		delete(x.unhandled, id)
	}
	return x.firstPassOver.Load()
}

func (x *Extension) removeStaleScopes(ctx context.Context, s *session) error {
	x.scopesMu.Lock()
	defer x.scopesMu.Unlock()
	for name, setter := range x.scopes {
		if setter == s {
			continue
		}
		if err := x.setScope(ctx, setter, name, flowTexts{}); err != nil {
			return fmt.Errorf("removing the scope %q: %w", name, err)
		}
	}
	return nil
}
