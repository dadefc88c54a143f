package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/base/strftime"
	"github.com/l2agent/l2agent/rpc/resource"
)

func driverNames() (names []string) {
	for _, spellings := range firewallDrivers {
		names = append(names, spellings[0])
	}
	return names
}

// firewallDriver keeps a name that it does not know, as that is a fault only if security groups are on.
func firewallDriver(field *string) value {
	return parsed(strings.Join(driverNames(), ", "), field, func(s string) (string, error) {
		for _, spellings := range firewallDrivers {
			if _, err := choose(s, spellings); err == nil {
				return spellings[0], nil
			}
		}
		return s, nil
	}).orDefault()
}

func parseEthertype(s string) (uint16, error) {
	digits, hex := strings.CutPrefix(fold(s), "0x")
	n, err := strconv.ParseUint(digits, 16, 16)
	if !hex || err != nil {
		return 0, fmt.Errorf("%q is not an ethertype; write it in hexadecimal, like 0x4008", s)
	}
	return uint16(n), nil
}

func parseTunnelType(s string) (resource.NetworkType, error) {
	name, err := choose(s, []string{"vxlan", "gre", "geneve"})
	return resource.NetworkType(name), err
}

// macTableSize has the bounds that Open vSwitch puts on its own table, as the agent's learn actions take the same size.
func macTableSize(field *int) value {
	return parsed("integer", field, func(s string) (int, error) {
		n, err := parseInt(s, 0, math.MaxInt64)
		return int(min(max(n, 10), 1_000_000)), err
	}).orDefault()
}

func parseDSCP(s string) (resource.OptionalByte, error) {
	if s == "" {
		return resource.OptionalByte{}, nil
	}
	n, err := parseInt(s, 0, 63)
	return resource.OptionalByte{Value: uint8(n), Set: true}, err
}

func parseFacility(s string) (string, error) {
	return choose(strings.TrimPrefix(fold(s), "log_"), slices.Sorted(maps.Keys(facilities)))
}

func parseDateFormat(s string) (string, error) {
	var format string
	if err := text(&format).set(s); err != nil {
		return "", err
	}
	_, err := strftime.Parse(format)
	return format, err
}

func parseTLSVersion(s string) (uint16, error) {
	version, ok := map[string]uint16{
		"": 0, "sslv23": 0, "tlsv1": tls.VersionTLS10, "tlsv1_1": tls.VersionTLS11, "tlsv1_2": tls.VersionTLS12, "tlsv1_3": tls.VersionTLS13,
	}[strings.ReplaceAll(fold(s), ".", "_")]
	if !ok {
		return 0, fmt.Errorf("%q is not supported; write TLSv1_2 or TLSv1_3, or remove the option", s)
	}
	return version, nil
}

func parseOVSDBConnection(s string) (string, error) { return parseEndpoint(s, "6640") }

func parseEndpoint(s, defaultPort string) (string, error) {
	scheme, rest, _ := strings.Cut(s, ":")
	scheme = fold(scheme)
	if scheme == "unix" && rest != "" && !strings.Contains(rest, "\n") {
		return "unix:" + strings.TrimSpace(rest), nil
	}
	if scheme == "tcp" || scheme == "ssl" {
		if !strings.Contains(rest, ":") || strings.HasSuffix(rest, "]") {
			rest += ":" + defaultPort
		}
		host, number, err := net.SplitHostPort(rest)
		if _, bad := parseInt(number, 1, math.MaxUint16); err == nil && bad == nil && host != "" && !strings.ContainsAny(rest, "/ \t\n") {
			return scheme + ":" + rest, nil
		}
	}
	return "", fmt.Errorf("%q is not one of unix:PATH, tcp:HOST:PORT and ssl:HOST:PORT", s)
}

func parseMappings(s string) ([]Mapping, error) {
	list, err := pairs(s, "physical_network:bridge")
	if err != nil {
		return nil, err
	}
	var mappings []Mapping
	for _, pair := range list {
		if _, err := parseDevice(pair[1]); err != nil {
			return nil, err
		}
		if strings.ContainsAny(pair[0], "\"'“”‘’\n") {
			return nil, fmt.Errorf("%q is not the name of a physical network; write it without quotes", pair[0])
		}
		if slices.ContainsFunc(mappings, func(m Mapping) bool { return m.Bridge == pair[1] }) {
			return nil, fmt.Errorf("bridge %s is mapped twice; give each physical network its own", pair[1])
		}
		mappings = append(mappings, Mapping{PhysicalNetwork: pair[0], Bridge: pair[1]})
	}
	return mappings, nil
}

func parseHypervisors(s string) (map[string]string, error) {
	list, err := pairs(s, "bridge:hypervisor")
	hypervisors := map[string]string{}
	for _, pair := range list {
		hypervisors[pair[0]] = pair[1]
	}
	return hypervisors, err
}

// parseRates reads a list of a name and count numbers, any of which may be left empty.
func parseRates[T any](s, form string, count int, build func([]*int64) T) (map[string]T, error) {
	out := map[string]T{}
	for _, item := range items(s) {
		fields := strings.Split(item, ":")
		if len(fields) != 1 && len(fields) != count+1 {
			return nil, fmt.Errorf("%q is not of the form %s", item, form)
		}
		name := strings.TrimSpace(fields[0])
		rates := make([]*int64, count)
		if _, twice := out[name]; twice {
			return nil, fmt.Errorf("%q is listed twice; keep one", name)
		}
		for i, field := range fields[1:] {
			if strings.TrimSpace(field) == "" {
				continue
			}
			n, err := parseInt(field, 0, math.MaxInt64)
			if err != nil {
				return nil, err
			}
			rates[i] = &n
		}
		out[name] = build(rates)
	}
	return out, nil
}

func parseDirections(s string) (map[string]Directions, error) {
	return parseRates(s, "name:egress:ingress", 2, func(r []*int64) Directions { return Directions{Egress: r[0], Ingress: r[1]} })
}

func parseAnyDirection(s string) (map[string]AnyDirection, error) {
	return parseRates(s, "hypervisor:rate", 1, func(r []*int64) AnyDirection { return AnyDirection{Any: r[0]} })
}

func parseInventory(s string) (Inventory, error) {
	var inv Inventory
	list, err := pairs(s, "field:number")
	if err != nil {
		return inv, err
	}
	counts := map[string]**int64{"min_unit": &inv.MinUnit, "max_unit": &inv.MaxUnit, "reserved": &inv.Reserved, "step_size": &inv.StepSize}
	for _, pair := range list {
		switch name := fold(pair[0]); {
		case name == "allocation_ratio":
			ratio, err := strconv.ParseFloat(pair[1], 64)
			if err != nil || ratio < 0 || math.IsNaN(ratio) || math.IsInf(ratio, 0) {
				return inv, errors.New("allocation_ratio must be a number that is not negative, like 1.0")
			}
			inv.AllocationRatio = &ratio
		case counts[name] != nil:
			n, err := parseInt(pair[1], 0, math.MaxInt64)
			if err != nil {
				return inv, fmt.Errorf("%s: %w", name, err)
			}
			*counts[name] = &n
		default:
			return inv, fmt.Errorf("%q is not one of allocation_ratio, min_unit, max_unit, reserved and step_size", pair[0])
		}
	}
	return inv, nil
}
