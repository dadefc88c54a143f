package rpc_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/l2agent/l2agent/rpc"
)

// The examples are parts of an extension's Run, which has ctx, and bus from API.Bus.
var (
	ctx context.Context
	bus rpc.Bus
)

type ban struct {
	ID   string `json:"id"`
	Port uint16 `json:"port"`
}

func ExampleCall() {
	found, err := rpc.Call[ban](ctx, bus, rpc.Target{Topic: "ban_plugin"}, "get_ban", ban{ID: "b1"})
	if remote, raised := errors.AsType[*rpc.RemoteError](err); raised && remote.Class == "BanNotFound" {
		return
	}
	fmt.Println(found, err)
}

// Sync makes up for the casts that were sent before the start, or lost in an outage.
func ExampleListener() {
	apply := func(_ context.Context, b ban) error { fmt.Println(b); return nil }
	fmt.Println(bus.Listen(ctx, rpc.Listener{
		Target: rpc.Target{Topic: "ban_agent"}, FanoutOnly: true,
		Methods: map[string]rpc.Handler{"add_ban": rpc.CastMethod(apply)},
		Sync: func(ctx context.Context) error {
			all, err := rpc.Call[[]ban](ctx, bus, rpc.Target{Topic: "ban_plugin"}, "get_bans", struct{}{})
			for _, b := range all {
				err = errors.Join(err, apply(ctx, b))
			}
			return err
		},
	}))
}

func ExampleWatch() {
	bans := rpc.ObjectType{Name: "Ban", Versions: []string{"1.0"}}
	fmt.Println(rpc.Watch(ctx, bus, rpc.Watcher[ban]{
		Type: bans,
		OnPush: func(_ context.Context, event rpc.Event, changed []ban) error {
			fmt.Println(event, changed)
			return nil
		},
		Sync: func(ctx context.Context) error {
			all, err := rpc.BulkPull[ban](ctx, bus, bans, nil)
			fmt.Println(all)
			return err
		},
	}))
}

func ExampleBus_setReported() {
	fmt.Println(bus.SetReported("bans", json.RawMessage("2")))
}
