package flow

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/base/usertext"
)

// headWords are the names before "actions=" that are neither fields nor protocols.
var headWords = []string{"table", "priority", "cookie", "idle_timeout", "hard_timeout", "dl_vlan", "eth"}

func fieldNames() []string { return slices.Sorted(maps.Keys(fieldsByName)) }

func matchWords() []string {
	words := slices.Clone(headWords)
	for _, p := range protocols {
		words = append(words, p.name)
	}
	return append(words, fieldNames()...)
}

func actionWords() []string {
	words := append(slices.Sorted(maps.Keys(kindsByName)), "drop", "enqueue")
	for _, name := range portNames[:PortLocal-PortIn+1] {
		words = append(words, strings.ToLower(name))
	}
	return words
}

func unknownName(what, name string, known []string) error {
	if near := usertext.Closest(name, known); near != "" {
		return fmt.Errorf("unknown %s %q; did you mean %s?", what, clip(name), near)
	}
	return fmt.Errorf("unknown or unsupported %s %q; docs/reference/flows.md lists the %ss", what, clip(name), what)
}

func unknownField(name string) error { return unknownAmong(name, fieldNames()) }

var errTunnelMetadata = errors.New("this tun_metadata is not supported; use tun_metadata0 to tun_metadata15, which have four bytes each")

// unsupportedField returns an error if name is a field that Open vSwitch has and this package lacks.
func unsupportedField(name string) error {
	name = strings.ToLower(name)
	if strings.HasPrefix(strings.TrimPrefix(name, "nxm_nx_"), "tun_metadata") {
		return errTunnelMetadata
	}
	switch name {
	case "tun_gtpu_flags", "tun_gtpu_msgtype", "nxoxm_et_gtpu_flags", "nxoxm_et_gtpu_msgtype",
		"nd_reserved", "nd_options_type", "ericoxm_of_icmpv6_nd_reserved", "ericoxm_of_icmpv6_nd_options_type":
		return fmt.Errorf("%s is not supported; remove it", name)
	}
	return nil
}

// unsupportedActions has the remedy for each action that Open vSwitch has and this package lacks.
var unsupportedActions = map[string]string{
	"fin_timeout":  "use it in learn, as fin_idle_timeout and fin_hard_timeout", // it changes its own flow, which would look like drift
	"debug_recirc": "remove it",
	"debug_slow":   "remove it",
}

func unknownAmong(name string, known []string) error {
	if err := unsupportedField(name); err != nil {
		return err
	}
	switch strings.ToLower(name) {
	case "tun_ttl", "tun_tos", "vlan_tci1", "skb_priority":
		return fmt.Errorf("OpenFlow cannot express %s; remove it", name)
	case "dl_vlan":
		return errors.New("dl_vlan is only for matches; use vlan_vid or vlan_tci here")
	}
	return unknownName("field", name, known)
}

func unknownInMatch(name string) error {
	switch {
	case name == "actions" || name == "action":
		return errors.New(`write "actions=" before the actions, with an equals sign`)
	case slices.Contains(actionWords(), name):
		return fmt.Errorf(`%s is an action; put "actions=" before it`, name)
	}
	return unknownAmong(name, append(matchWords(), "actions"))
}

func unknownAction(t term) error {
	name := t.name
	switch lower := strings.ToLower(name); {
	case unsupportedActions[lower] != "":
		return fmt.Errorf("%s is not supported; %s", lower, unsupportedActions[lower])
	case lower == "actions" || lower == "action":
		return errors.New(`"actions=" does not belong here; give it once, and one flow at a time`)
	case slices.Contains(matchWords(), lower):
		return fmt.Errorf(`%s is not an action; move it before "actions=", or write to a field with set_field`, lower)
	}
	if usertext.Closest(name, actionWords()) == "" && name == t.text { // ovs-ofctl takes a bare word for a port's name
		return fmt.Errorf("unknown or unsupported action %q; docs/reference/flows.md lists the actions, and a port needs its number", clip(name))
	}
	return unknownName("action", name, actionWords())
}
