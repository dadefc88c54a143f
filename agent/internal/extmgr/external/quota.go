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

// quota writes a program's flows, and refuses those beyond its limits. It is safe for concurrent use.
type quota struct {
	// bridges is in the order of writing.
	bridges  []*bridge.Bridge
	maxFlows int

	mu    sync.Mutex
	used  map[bridgeScope]usage
	total usage
}

type bridgeScope struct {
	bridge *bridge.Bridge
	scope  bridge.Scope
}

type usage struct{ flows, bytes int }

func (u usage) plus(other usage) usage  { return usage{u.flows + other.flows, u.bytes + other.bytes} }
func (u usage) minus(other usage) usage { return usage{u.flows - other.flows, u.bytes - other.bytes} }

// parseFlows checks all of the flows before any is written.
func parseFlows(texts flowTexts, bridges []string) (map[string]flow.List, map[string]usage, error) {
	if texts == nil {
		return nil, nil, refuse(codeParams, `"flows" is missing; to have none, give {}`)
	}
	lists, usages := map[string]flow.List{}, map[string]usage{}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		if !slices.Contains(bridges, name) {
			return nil, nil, refuse(codeParams, "there is no bridge %q; this host has %q", name, bridges)
		}
		for i, text := range texts[name] {
			f, err := flow.Parse(text)
			if err != nil {
				return nil, nil, refuse(codeFlow, "%s: flow %d of %d: %v", name, i+1, len(texts[name]), err)
			}
			lists[name] = append(lists[name], f)
			usages[name] = usages[name].plus(usage{1, len(text)})
		}
	}
	return lists, usages, nil
}

// set replaces a scope's flows on every bridge, and returns when the switch has them.
func (q *quota) set(ctx context.Context, scope bridge.Scope, texts flowTexts) error {
	var names []string
	for _, br := range q.bridges {
		names = append(names, br.Name())
	}
	lists, usages, err := parseFlows(texts, names)
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	// The quota must hold after each bridge, as the next may refuse.
	total := q.total
	for _, br := range q.bridges {
		total = total.minus(q.used[bridgeScope{br, scope}]).plus(usages[br.Name()])
		if total.flows > q.maxFlows || total.bytes > q.maxFlows*bytesPerFlow {
			return refuse(codeLimit, "that makes %d flows in %d bytes, and the extension may have %d in %d; raise its max_flows",
				total.flows, total.bytes, q.maxFlows, q.maxFlows*bytesPerFlow)
		}
	}
	for _, br := range q.bridges {
		at := bridgeScope{br, scope}
		wanted := usages[br.Name()]
		if wanted.flows+q.used[at].flows == 0 {
			continue
		}
		err := br.SetFlows(ctx, scope, lists[br.Name()])
		if _, waits := errors.AsType[*bridge.Conflict](err); err == nil || waits {
			err = br.Flush(ctx)
		}
		if err != nil {
			return refuse(codeFlow, "%v", err)
		}
		q.record(at, wanted)
	}
	return nil
}

// record is called with mu held.
func (q *quota) record(at bridgeScope, u usage) {
	q.total = q.total.minus(q.used[at]).plus(u)
	q.used[at] = u
	if u.flows == 0 {
		delete(q.used, at)
	}
}

// release takes note that the agent has dropped a scope.
func (q *quota) release(scope bridge.Scope) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, br := range q.bridges {
		q.record(bridgeScope{br, scope}, usage{})
	}
}

// holds reports whether a scope has flows.
func (q *quota) holds(scope bridge.Scope) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.bridges, func(br *bridge.Bridge) bool { return q.used[bridgeScope{br, scope}].flows > 0 })
}
