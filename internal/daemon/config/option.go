package config

import (
	"errors"
	"slices"
	"strings"
)

const defaultGroup = "default"

// option is one row of the table of options.
type option struct {
	group, name string
	// aliases are older names, as "name" or "group.name".
	aliases []string
	// def is the default as an operator would write it, and defText describes one that is computed.
	def, defText string
	value        value
	// help is the reason for an option with no effect, and the remedy for a refused one.
	help    string
	support support
	secret  bool

	// needs must all be met for the option to have an effect, and so must sharedNeeds, which are its whole part's.
	needs, sharedNeeds []need
	// idle is an extension's own word on that: a reason, or nothing.
	idle func() string
	// inQuery is true if the query of transport_url has set it.
	inQuery bool
}

type support int

const (
	honoured support = iota
	noEffect
	// refused options stop the agent unless they are off.
	refused
)

func (o *option) String() string { return label(o.group, o.name) }

func label(group, name string) string { return "[" + sectionName(group) + "] " + name }

func sectionName(group string) string {
	if group == defaultGroup {
		return "DEFAULT"
	}
	return group
}

func (o *option) key() string { return key(o.group, o.name) }

func (o *option) aliasKeys() (keys []string) {
	for _, alias := range o.aliases {
		group, name, ok := strings.Cut(alias, ".")
		if !ok {
			group = o.group
			name = alias
		}
		keys = append(keys, key(group, name))
	}
	return keys
}

// key joins with a bracket, which no section's name can hold.
func key(group, name string) string { return group + "]" + name }

// refuseOn is a boolean that must be false.
func refuseOn(name, remedy string) *option {
	return &option{name: name, def: "false", help: remedy, support: refused, value: value{kind: "boolean", set: func(s string) error {
		on, err := parseBool(s)
		if on {
			return errors.New("this agent cannot honour it: " + remedy)
		}
		return err
	}}}
}

// refuseSet is text that must be empty.
func refuseSet(name, remedy string, aliases ...string) *option {
	return &option{name: name, aliases: aliases, help: remedy, support: refused, value: value{kind: "text", set: func(s string) error {
		if s != "" {
			return errors.New("this agent cannot honour it: " + remedy)
		}
		return nil
	}}}
}

func opt(name string, v value, def, help string, aliases ...string) *option {
	return &option{name: name, value: v, def: def, help: help, aliases: aliases}
}

func (o *option) shownAs(defText string) *option {
	o.defText = defText
	return o
}

// ignored declares options that have no effect, for one reason.
func ignored(reason string, names ...string) []*option {
	options := make([]*option, len(names))
	for i, name := range names {
		options[i] = &option{name: name, help: reason, support: noEffect}
	}
	return options
}

func group(name string, parts ...[]*option) []*option {
	options := slices.Concat(parts...)
	for _, o := range options {
		o.group = name
	}
	return options
}
