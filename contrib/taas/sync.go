package taas

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/rpc"
)

// sync has the server cast all services and flows of this host again, and then removes those that it has left out.
//
// The server does that for the services of a host that it is given, and for their flows wherever those are.
// It marks no end, so the extension casts a flow for a host that does not exist, which comes after them all.
func (s server) sync(ctx context.Context) error {
	hosts := map[string]bool{s.host: true}
	mark := "end of sync " + rand.Text()
	var hasTaps bool
	err := s.api.Do(ctx, func(context.Context) error {
		s.endMark = mark
		s.unconfirmed = map[string]bool{}
		for id := range s.taps.Services {
			s.unconfirmed[id] = true
		}
		for id, f := range s.taps.Flows {
			s.unconfirmed[id] = true
			hosts[f.ServiceHost] = true
		}
		hasTaps = len(s.unconfirmed) > 0
		return nil
	})
	if err != nil {
		return err
	}
	type args struct {
		Unused struct{} `json:"sync_tap_res"`
		Host   string   `json:"host"`
	}
	for host := range hosts {
		if err := call(ctx, s.bus, "sync_tap_resources", args{Host: host}); err != nil {
			return fmt.Errorf("%w; is taas among the server's service_plugins?", err)
		}
	}
	// Every host gets the mark, and the broker keeps it for those that are away.
	if !hasTaps {
		return nil
	}
	return rpc.Cast(ctx, s.bus, agents, "create_tap_flow", cast{Host: mark, Flow: &message{}})
}

func (s server) endSync(ctx context.Context, mark string) error {
	var gone []string
	err := s.api.Do(ctx, func(context.Context) error {
		if mark == s.endMark {
			gone = slices.Sorted(maps.Keys(s.unconfirmed))
			s.unconfirmed = nil
		}
		return nil
	})
	if err != nil || len(gone) == 0 {
		return err
	}
	s.api.Log().WithField("taps", gone).Warn("removing taps that the server no longer has as active")
	_, err = s.remove(ctx, gone...)
	return err
}
