package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

var pullTarget = Target{Topic: "q-plugin", Version: "1.1"}

// ObjectType is a kind of versioned object that the server, or a plugin of it, has registered for RPC.
type ObjectType struct {
	// Name is that of the Python class, such as "BGPVPNNetAssociation".
	Name string
	// Versions lists all that the extension can read, such as "1.0". The server is asked for no conversion, so it
	// answers and pushes in its own version. If that is not listed, pulls fail and pushes are not heard.
	Versions []string
}

// PushTarget returns where the server pushes one version of the type.
func (t ObjectType) PushTarget(version string) Target {
	return Target{Topic: "neutron-vo-" + t.Name + "-" + version, Fanout: true, Version: "1.1"}
}

// Object is a versioned object on the wire. Use it for the fields of an object that hold other objects.
type Object[T any] struct {
	Name    string `json:"versioned_object.name"`
	Version string `json:"versioned_object.version"`
	Data    T      `json:"versioned_object.data"`
}

// Filter selects the objects that have, in each named field, one of the listed values.
type Filter map[string][]string

type pullArgs struct {
	Type string `json:"resource_type"`
	// Version is always null, which stands for the server's own.
	Version *string `json:"version"`
	ID      string  `json:"resource_id,omitempty"`
	Filter  Filter  `json:"filter_kwargs,omitempty"`
}

// Pull fetches one object and decodes its fields into a T, or fails with [ErrNotFound].
// The server answers only for a type whose plugin provides for that. [BulkPull] works for all.
func Pull[T any](ctx context.Context, bus Bus, t ObjectType, id string) (T, error) {
	var none T
	if id == "" {
		return none, fmt.Errorf("pulling a %s: no id is given", t.Name)
	}
	object, err := Call[*Object[json.RawMessage]](ctx, bus, pullTarget, "pull", pullArgs{Type: t.Name, ID: id})
	if err == nil && object == nil {
		err = ErrNotFound
	}
	if err != nil {
		return none, fmt.Errorf("%s %s: %w", t.Name, id, err)
	}
	return decode[T](t, *object)
}

// BulkPull fetches the objects that pass a filter, which may be nil. If some cannot be decoded, the others come with the error.
func BulkPull[T any](ctx context.Context, bus Bus, t ObjectType, filter Filter) ([]T, error) {
	objects, err := Call[[]Object[json.RawMessage]](ctx, bus, pullTarget, "bulk_pull", pullArgs{Type: t.Name, Filter: filter})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.Name, err)
	}
	return decodeAll[T](t, objects)
}

func decode[T any](t ObjectType, o Object[json.RawMessage]) (data T, err error) {
	switch {
	case o.Name != t.Name:
		return data, fmt.Errorf("the server has sent a %.100q for a %s", o.Name, t.Name)
	case !slices.Contains(t.Versions, o.Version):
		return data, fmt.Errorf("the server has version %.20q of %s, and the extension reads %v; upgrade the older of the two", o.Version, t.Name, t.Versions)
	}
	if err := json.Unmarshal(o.Data, &data); err != nil {
		return data, fmt.Errorf("a %s cannot be read: %w", t.Name, err)
	}
	return data, nil
}

// decodeAll returns the objects that can be decoded, and the first error.
func decodeAll[T any](t ObjectType, objects []Object[json.RawMessage]) (good []T, first error) {
	for _, o := range objects {
		data, err := decode[T](t, o)
		if err == nil {
			good = append(good, data)
		} else if first == nil {
			first = err
		}
	}
	return good, first
}

// Event is what has happened to the objects of a push.
type Event string

// The events. A deleted object may have no field but its id.
const (
	Created Event = "created"
	Updated Event = "updated"
	Deleted Event = "deleted"
)

// Watcher describes the pushes to listen to. Its two functions run one at a time.
type Watcher[T any] struct {
	Type ObjectType
	// OnPush gets the objects of a push that can be decoded. The server's workers push in no certain order, so compare
	// revision numbers, or pull the object again. An error is logged, and the push is not offered again.
	OnPush func(ctx context.Context, event Event, objects []T) error
	// Sync, if set, is the place for a [BulkPull]. It is as [Listener.Sync], but is called for each of the versions.
	Sync func(ctx context.Context) error
}

type pushArgs struct {
	Objects []Object[json.RawMessage] `json:"resource_list"`
	Event   Event                     `json:"event_type"`
}

// Watch listens to the pushes of a type until ctx ends, and then returns nil.
func Watch[T any](ctx context.Context, bus Bus, w Watcher[T]) error {
	if w.Type.Name == "" || len(w.Type.Versions) == 0 || w.OnPush == nil {
		return errors.New("a Watcher needs OnPush, and a Type with a Name and Versions")
	}
	var turn sync.Mutex
	l := Listener{FanoutOnly: true, Methods: map[string]Handler{
		"push": CastMethod(func(ctx context.Context, args pushArgs) error {
			turn.Lock()
			defer turn.Unlock()
			return w.push(ctx, args)
		}),
	}}
	if w.Sync != nil {
		l.Sync = func(ctx context.Context) error {
			turn.Lock()
			defer turn.Unlock()
			return w.Sync(ctx)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, version := range w.Type.Versions {
		l := l
		l.Target = w.Type.PushTarget(version)
		group.Go(func() error { return bus.Listen(ctx, l) })
	}
	return group.Wait()
}

func (w Watcher[T]) push(ctx context.Context, args pushArgs) error {
	if !slices.Contains([]Event{Created, Updated, Deleted}, args.Event) {
		return fmt.Errorf("event_type %.20q is not known", args.Event)
	}
	objects, err := decodeAll[T](w.Type, args.Objects)
	if len(objects) == 0 {
		return err
	}
	return errors.Join(err, w.OnPush(ctx, args.Event, objects))
}
