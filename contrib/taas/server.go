package taas

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/rpc"
)

var (
	plugin = rpc.Target{Topic: "n-taas-plugin"}
	agents = rpc.Target{Topic: "n-taas_agent", Fanout: true}
)

// The statuses that the agent reports. Inactive has the server finish a deletion.
const (
	active   = "ACTIVE"
	failed   = "ERROR"
	inactive = "INACTIVE"
)

// server is the extension's end of the bus. Its methods run beside the callbacks.
type server struct {
	*extension
	bus  rpc.Bus
	host string
}

func (e *extension) Run(ctx context.Context) error {
	bus, err := e.api.Bus()
	if err != nil {
		return fmt.Errorf("%w; taas needs neutron-server's plugin", err)
	}
	// Until then, nothing would tell whether the switch takes a new tap.
	select {
	case <-e.begun:
	case <-ctx.Done():
		return nil
	}
	s := server{e, bus, e.api.Host().Name}
	return bus.Listen(ctx, rpc.Listener{Target: agents, FanoutOnly: true, Keep: true, OnLoss: s.stopMirrors, Sync: s.sync, Methods: map[string]rpc.Handler{
		"create_tap_service": rpc.CastMethod(s.createService), "delete_tap_service": rpc.CastMethod(s.deleteService),
		"create_tap_flow": rpc.CastMethod(s.createFlow), "delete_tap_flow": rpc.CastMethod(s.deleteFlow),
		"create_tap_mirror": rpc.CastMethod(s.createMirror), "delete_tap_mirror": rpc.CastMethod(s.deleteMirror),
	}})
}

func (s server) isOurs(c cast, m *message) bool {
	return m != nil && c.Host == s.host && m.Port.onSwitch()
}

func (s server) createService(ctx context.Context, c cast) error {
	if !s.isOurs(c, c.Service) {
		return nil
	}
	id := c.Service.Service.ID
	tap, err := c.Service.service()
	if err == nil {
		err = s.add(ctx, id, func(t taps) { t.Services[id] = tap })
	}
	return s.report(ctx, "set_tap_service_status", id, err)
}

func (s server) createFlow(ctx context.Context, c cast) error {
	if c.Flow != nil && c.Flow.Flow.ID == "" {
		return s.endSync(ctx, c.Host)
	}
	if !s.isOurs(c, c.Flow) {
		return nil
	}
	id := c.Flow.Flow.ID
	tap, err := c.Flow.tapFlow()
	if err == nil {
		err = s.add(ctx, id, func(t taps) { t.Flows[id] = tap })
	}
	return s.report(ctx, "set_tap_flow_status", id, err)
}

// createMirror has no status to report, so a mirror that is refused shows in the log and in the counter of that name.
func (s server) createMirror(ctx context.Context, c cast) error {
	if !s.isOurs(c, c.Mirror) {
		return nil
	}
	id := c.Mirror.Mirror.ID
	tap, err := c.Mirror.tapMirror()
	if err == nil {
		err = s.add(ctx, id, func(t taps) { t.Mirrors[id] = tap })
	}
	s.noteRefusal(id, err)
	return nil
}

// A deletion counts whichever host it names, as the port may have moved since. Only that host answers.
func (s server) deleteService(ctx context.Context, c cast) error {
	if c.Service == nil {
		return nil
	}
	id := c.Service.Service.ID
	had, err := s.remove(ctx, id)
	if err != nil || !s.isOurs(c, c.Service) && (c.Host != "" || !had) {
		return err
	}
	return s.setStatus(ctx, "set_tap_service_status", id, inactive)
}

func (s server) deleteFlow(ctx context.Context, c cast) error {
	if c.Flow == nil {
		return nil
	}
	id := c.Flow.Flow.ID
	had, err := s.remove(ctx, id)
	if err != nil || !s.isOurs(c, c.Flow) && (c.Host != "" || !had) {
		return err
	}
	return s.setStatus(ctx, "set_tap_flow_status", id, inactive)
}

func (s server) deleteMirror(ctx context.Context, c cast) error {
	if c.Mirror == nil {
		return nil
	}
	id := c.Mirror.Mirror.ID
	if _, err := s.remove(ctx, id); err != nil {
		return err
	}
	return s.api.Do(ctx, func(ctx context.Context) error {
		at := slices.Index(s.stopped, id)
		if at < 0 {
			return nil
		}
		s.stopped = slices.Delete(s.stopped, at, at+1)
		return s.apply(ctx)
	})
}

// stopMirrors ends all mirrors, since any may have been deleted unheard, and the server cannot be asked.
func (s server) stopMirrors(ctx context.Context) error {
	var ids []string
	err := s.api.Do(ctx, func(context.Context) error {
		ids = slices.Sorted(maps.Keys(s.taps.Mirrors))
		s.stopped = append(s.stopped, ids...)
		return nil
	})
	if err != nil {
		return err
	}
	_, err = s.remove(ctx, ids...)
	return err
}

// add takes a tap in, or leaves all as it was.
func (s server) add(ctx context.Context, id string, put func(taps)) error {
	var before taps
	err := s.api.Do(ctx, func(ctx context.Context) error {
		delete(s.unconfirmed, id)
		before = s.taps.clone()
		put(s.taps)
		if reflect.DeepEqual(before, s.taps) {
			return nil
		}
		// Only what the switch takes is saved.
		if err := s.follow(ctx, before); err != nil {
			return err
		}
		return s.taps.save(s.api)
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return errors.Join(err, s.api.Do(ctx, func(ctx context.Context) error {
		refused := s.taps
		s.taps = before
		if err := s.taps.save(s.api); err != nil {
			s.api.Log().WithError(err).Error("the taps cannot be saved")
		}
		return s.follow(ctx, refused)
	}))
}

// remove stops taps even if that cannot be saved, and reports whether there was one.
func (s server) remove(ctx context.Context, ids ...string) (had bool, err error) {
	var unsaved error
	err = s.api.Do(ctx, func(ctx context.Context) error {
		before := s.taps.clone()
		for _, id := range ids {
			delete(s.taps.Services, id)
			delete(s.taps.Flows, id)
			delete(s.taps.Mirrors, id)
		}
		had = !reflect.DeepEqual(before, s.taps)
		if !had {
			return nil
		}
		unsaved = s.taps.save(s.api)
		return s.follow(ctx, before)
	})
	if err != nil {
		return false, err
	}
	return had, unsaved
}

// follow brings the switch from one state of the taps to the present one.
func (e *extension) follow(ctx context.Context, before taps) error {
	for _, tap := range slices.Concat(slices.Collect(maps.Values(before.Services)), slices.Collect(maps.Values(e.taps.Services))) {
		p, plugged := e.api.Port(tap.PortID)
		if !plugged {
			continue
		}
		if err := e.serve(ctx, p); err != nil {
			return err
		}
	}
	return e.apply(ctx)
}

func (s server) noteRefusal(id string, err error) {
	if err != nil {
		s.api.Counter("refused_taps", "Tap services, flows and mirrors that could not be set up.").Add(1)
		s.api.Log().WithField("tap", id).WithError(err).Error("a tap cannot be set up")
	}
}

func (s server) report(ctx context.Context, method, id string, outcome error) error {
	s.noteRefusal(id, outcome)
	if outcome != nil {
		return s.setStatus(ctx, method, id, failed)
	}
	err := s.setStatus(ctx, method, id, active)
	// The server sends no cast when it deletes a tap that was never ACTIVE.
	if remote, raised := errors.AsType[*rpc.RemoteError](err); raised && strings.HasSuffix(remote.Class, "NotFound") {
		_, err = s.remove(ctx, id)
	}
	return err
}

// setStatus is a call, so that a later sync finds the status.
func (s server) setStatus(ctx context.Context, method, id, status string) error {
	type args struct {
		Tap    wireService `json:"msg"`
		Status string      `json:"status"`
		Host   string      `json:"host"`
	}
	return call(ctx, s.bus, method, args{wireService{id}, status, s.host})
}

// call tries again if the server's tapmirror plugin has answered. That listens on the same topic, and has none of the methods.
func call[Args any](ctx context.Context, bus rpc.Bus, method string, args Args) (err error) {
	const tries = 20
	for range tries {
		_, err = rpc.Call[struct{}](ctx, bus, plugin, method, args)
		remote, raised := errors.AsType[*rpc.RemoteError](err)
		if !raised || !strings.Contains(remote.Message, "TapMirrorPlugin") {
			break
		}
	}
	return err
}
