package neutron

import (
	"github.com/l2agent/l2agent/internal/source/extbus"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc"
)

// Bus implements source.Source.
func (s *Source) Bus() rpc.Bus { return s.extensionBus }

// extensionBus is the Source's connection as extensions see it.
type extensionBus struct {
	*extbus.Bus
	oslo *oslo.Bus
}

func (s *Source) lend(bus *oslo.Bus) extensionBus {
	return extensionBus{oslo: bus, Bus: extbus.New(bus, extbus.Options{
		Timeout: s.cfg.RPC.ResponseTimeout, ServerTopics: []string{pluginTopic, reportsTopic}, IsOwnKey: isOwnKey,
		OnEntries: s.setEntries, Log: s.log,
	})}
}

// problem is empty unless an extension's listener has failed to sync.
func (b extensionBus) problem() string {
	if b.Bus == nil {
		return ""
	}
	if err := b.Err(); err != nil {
		return err.Error()
	}
	return ""
}

func (s *Source) setEntries(entries extbus.Entries) {
	s.update(func() { s.state.setEntries(entries) })
}
