package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/base/usertext"
)

const maxWarnings = 100

var (
	// foreignGroups are other services' sections that have options named like ours.
	foreignGroups = []string{
		"oslo_messaging_amqp", "oslo_messaging_kafka", "oslo_messaging_notifications", "ovn", "vxlan",
		"linux_bridge", "sriov_nic", "macvtap", "cache", "ssl", "os_vif_ovs", "ovs_driver", "fwaas", "oslo_reports",
		"keystone_authtoken", "placement", "designate", "ironic",
	}
	// lookalikes are real options of Neutron that come close to one of ours.
	lookalikes = []string{
		key(defaultGroup, "ovs_integration_bridge"), key(defaultGroup, "use_ssl"), key("fwaas", "firewall_l2_driver"),
		key(defaultGroup, "ssl_ca_file"), key(defaultGroup, "ssl_cert_file"), key(defaultGroup, "ssl_key_file"),
	}
	// sharedGroups also hold options of other programs, so an unknown name in them is no cause for alarm.
	sharedGroups = []string{defaultGroup, "ovs", "agent", "ml2", "ovn", rabbitGroup}
)

func (c *Config) warn(e *entry, problem string) {
	warning := fmt.Sprintf("%s: %s %s", e.place, e, problem)
	if len(c.Warnings) < maxWarnings && !slices.Contains(c.Warnings, warning) {
		c.Warnings = append(c.Warnings, warning)
	}
}

func (e *entry) String() string { return usertext.Printable(label(e.group, e.shownName())) }

func (e *entry) shownName() string {
	if e.hideName && e.owner == nil {
		return "(name not shown)"
	}
	return e.name
}

// review ties the entries to the options given, and looks among the rest for misses of those options.
func (c *Config) review(options []*option) error {
	s := c.settings
	var faults []error
	for _, e := range s.entries {
		if e.owner != nil {
			continue
		}
		if o := s.byKey[key(e.group, e.name)]; o != nil {
			e.owner = o
			e.winner = s.lookup(o)
			// An extension's option may have looked like a stray one until now.
			c.Warnings = slices.DeleteFunc(c.Warnings, func(w string) bool { return strings.HasPrefix(w, e.place+": ") })
			if o.support == noEffect {
				continue
			}
			if e.indented {
				c.warn(e, "is indented: it is read as an option here, but the Python agent would join it to the value above; remove the indent")
			}
			if e == e.winner && e.refusal == "" && trailingComment.MatchString(e.value) {
				c.warn(e, "keeps the text from # or ; on as part of its value; a comment needs a line of its own")
			}
			continue
		}
		meant := nearest(e, options)
		switch {
		case meant == nil:
			if !slices.Contains(sharedGroups, e.group) && slices.ContainsFunc(options, func(o *option) bool { return o.group == e.group }) {
				c.warn(e, "is not an option of this section, and is ignored")
			}
		case s.leavesOpen(e, meant):
			e.refusal = "did you mean " + meant.String() + "? Without it ports could be left unfiltered; correct it, or set that option"
			faults = append(faults, fmt.Errorf("%s: %s is not an option: %s", e.place, e, e.refusal))
		default:
			c.warn(e, "is ignored; did you mean "+meant.String()+"?")
		}
	}
	return errors.Join(faults...)
}

// leavesOpen reports whether ignoring a stray entry would run without the firewall that it asks for.
func (s *settings) leavesOpen(e *entry, meant *option) bool {
	if meant.group != "securitygroup" || meant.name != "firewall_driver" {
		return false
	}
	set := s.lookup(meant)
	return (set == nil || set.value == "") && e.value != "" && !strings.Contains(fold(e.value), "noop")
}

// nearest returns the option that an unknown entry was probably meant to set, or nil.
func nearest(e *entry, options []*option) *option {
	if slices.Contains(lookalikes, key(e.group, e.name)) {
		return nil
	}
	foreign := slices.Contains(foreignGroups, e.group)
	coreGroup := slices.Contains(sharedGroups, e.group) || e.group == "securitygroup" || e.group == "standalone"
	var names []string
	byName := map[string]*option{}
	var misplaced *option
	for _, o := range options {
		firewall := o.name == "firewall_driver"
		switch {
		case o.support == noEffect || foreign && !firewall && o.group != e.group:
		case o.group == e.group || firewall || usertext.Closest(e.group, []string{o.group, o.group + "s"}) != "":
			names = append(names, o.name)
			byName[o.name] = o
		case o.name == e.name && misplaced == nil && (coreGroup || strings.Contains(o.name, "_")):
			// A single word, such as path, may be anybody's option.
			misplaced = o
		}
	}
	if o := byName[e.name]; o != nil {
		return o
	}
	if o := byName[usertext.Closest(e.name, names)]; o != nil {
		return o
	}
	if o := byName["firewall_driver"]; o != nil && o.group == e.group && (e.name == "driver" || strings.HasPrefix(e.name, "firewall")) {
		return o
	}
	return misplaced
}
