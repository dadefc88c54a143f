package external

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
)

// bytesPerFlow, times max_flows, bounds the text of all flows, since one flow can take a whole message.
const bytesPerFlow = 512

// ledger writes a program's flows, and holds it to its quota. It is safe for concurrent use.
type ledger struct {
	// bridges is in the order of writing.
	bridges  []*bridge.Bridge
	maxFlows int

	mu    sync.Mutex
	held  map[place]amount
	total amount
}

type place struct {
	bridge *bridge.Bridge
	scope  bridge.Scope
}

type amount struct{ flows, bytes int }

func (a amount) plus(b amount) amount  { return amount{a.flows + b.flows, a.bytes + b.bytes} }
func (a amount) minus(b amount) amount { return amount{a.flows - b.flows, a.bytes - b.bytes} }

// parseFlows checks all of the flows before any is written.
func parseFlows(texts flowTexts, bridges []string) (map[string]flow.List, map[string]amount, error) {
	if texts == nil {
		return nil, nil, refuse(codeParams, `"flows" is missing; to have none, give {}`)
	}
	lists, amounts := map[string]flow.List{}, map[string]amount{}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		if !slices.Contains(bridges, name) {
			return nil, nil, refuse(codeParams, "there is no bridge %q; this host has %q", name, bridges)
		}
		for i, text := range texts[name] {
			f, err := flow.Parse(text)
			if err != nil {
				return nil, nil, refuse(codeFlow, "%s: flow %d of %d: %v", name, i+1, len(texts[name]), err)
			}
			lists[name], amounts[name] = append(lists[name], f), amounts[name].plus(amount{1, len(text)})
		}
	}
	return lists, amounts, nil
}

// set replaces a scope's flows on every bridge, and returns when the switch has them.
func (l *ledger) set(ctx context.Context, scope bridge.Scope, texts flowTexts) error {
	var names []string
	for _, br := range l.bridges {
		names = append(names, br.Name())
	}
	lists, amounts, err := parseFlows(texts, names)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// The quota must hold after each bridge, as the next may refuse.
	total := l.total
	for _, br := range l.bridges {
		total = total.minus(l.held[place{br, scope}]).plus(amounts[br.Name()])
		if total.flows > l.maxFlows || total.bytes > l.maxFlows*bytesPerFlow {
			return refuse(codeLimit, "that makes %d flows in %d bytes, and the extension may have %d in %d; raise its max_flows",
				total.flows, total.bytes, l.maxFlows, l.maxFlows*bytesPerFlow)
		}
	}
	for _, br := range l.bridges {
		at, wanted := place{br, scope}, amounts[br.Name()]
		if wanted.flows+l.held[at].flows == 0 {
			continue
		}
		err := br.SetFlows(ctx, scope, lists[br.Name()])
		if _, waits := errors.AsType[*bridge.Conflict](err); err == nil || waits {
			err = br.Flush(ctx)
		}
		if err != nil {
			return refuse(codeFlow, "%v", err)
		}
		l.book(at, wanted)
	}
	return nil
}

// book is called with mu held.
func (l *ledger) book(at place, a amount) {
	l.total = l.total.minus(l.held[at]).plus(a)
	l.held[at] = a
	if a.flows == 0 {
		delete(l.held, at)
	}
}

// release takes note that the agent has dropped a scope.
func (l *ledger) release(scope bridge.Scope) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, br := range l.bridges {
		l.book(place{br, scope}, amount{})
	}
}

// holds reports whether a scope has flows.
func (l *ledger) holds(scope bridge.Scope) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.bridges, func(br *bridge.Bridge) bool { return l.held[place{br, scope}].flows > 0 })
}
