package sgrule

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

func TestNormalize(t *testing.T) {
	type rule = source.SecurityGroupRule
	set := func(v uint8) resource.OptionalByte { return resource.OptionalByte{Value: v, Set: true} }
	for _, tc := range []struct {
		raw   Raw
		want  rule
		field string
	}{
		{raw: Raw{Protocol: " TCP", PortRangeMin: new(22), PortRangeMax: new(23)}, want: rule{Protocol: 6, PortMin: 22, PortMax: 23}},
		{raw: Raw{Protocol: "17", PortRangeMin: new(1), PortRangeMax: new(65535)}, want: rule{Protocol: 17}},
		{raw: Raw{Protocol: "icmp", PortRangeMin: new(0)}, want: rule{Protocol: 1, ICMPType: set(0)}},
		{raw: Raw{Protocol: "icmp", Ethertype: "IPv6", PortRangeMin: new(128), PortRangeMax: new(0)}, want: rule{IPv6: true, Protocol: 58, ICMPType: set(128), ICMPCode: set(0)}},
		{raw: Raw{RemoteIPPrefix: "0.0.0.0/0"}},
		{raw: Raw{RemoteIPPrefix: "::/0"}, want: rule{IPv6: true}},
		{raw: Raw{RemoteIPPrefix: "192.0.2.9/24"}, want: rule{RemotePrefix: netip.MustParsePrefix("192.0.2.0/24")}},
		{raw: Raw{RemoteIPPrefix: "192.0.2.9"}, want: rule{RemotePrefix: netip.MustParsePrefix("192.0.2.9/32")}},
		{raw: Raw{Direction: "in"}, field: "direction"},
		{raw: Raw{Ethertype: "arp"}, field: "ethertype"},
		{raw: Raw{Protocol: "256"}, field: "protocol"},
		{raw: Raw{Protocol: "icmpv6"}, field: "protocol"},
		{raw: Raw{Protocol: "dccp", PortRangeMin: new(1), PortRangeMax: new(2)}, field: "port_range_min"},
		{raw: Raw{PortRangeMin: new(1), PortRangeMax: new(2)}, field: "port_range_min"},
		{raw: Raw{Protocol: "tcp", PortRangeMin: new(0), PortRangeMax: new(0)}, field: "port_range_max"},
		{raw: Raw{Protocol: "tcp", PortRangeMin: new(3), PortRangeMax: new(2)}, field: "port_range_min"},
		{raw: Raw{Protocol: "tcp", PortRangeMin: new(3)}, field: "port_range_min"},
		{raw: Raw{Protocol: "icmp", PortRangeMax: new(3)}, field: "port_range_max"},
		{raw: Raw{Protocol: "icmp", PortRangeMin: new(256)}, field: "port_range_min"},
		{raw: Raw{Ethertype: "IPv4", RemoteIPPrefix: "::/0"}, field: "remote_ip_prefix"},
		{raw: Raw{RemoteGroupID: "a", RemoteIPPrefix: "::/0"}, field: "remote_ip_prefix"},
	} {
		if tc.raw.Direction == "" {
			tc.raw.Direction = "Ingress"
		}
		got, err := Normalize(tc.raw)
		if tc.field != "" {
			if e, ok := errors.AsType[*Error](err); !ok || e.Field != tc.field {
				t.Errorf("%+v: error %v, want one about %s", tc.raw, err, tc.field)
			}
			continue
		}
		tc.want.Direction = resource.Ingress
		if err != nil || got != tc.want {
			t.Errorf("%+v: got %+v, %v; want %+v", tc.raw, got, err, tc.want)
		}
	}
}
