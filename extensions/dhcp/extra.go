package dhcp

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/rpc/resource"
)

// maxExtra is how many extra options of one family are read for a port.
const maxExtra = 256

// option is an option in its wire form. Without data it stands for leaving the option out.
type option struct {
	code uint16
	data []byte
}

type definition struct {
	name   string
	code   uint16
	encode encoder
}

// The names are those of dnsmasq, for which Neutron's users write their options.
var (
	known4 = []definition{
		{"netmask", optNetmask, one(addrs4)}, {"time-offset", 2, one(signed)}, {"router", optRouter, addrs4}, {"dns-server", optDNS, addrs4},
		{"log-server", 7, addrs4}, {"lpr-server", 9, addrs4}, {"hostname", optHostName, text}, {"boot-file-size", 13, one(numbers(2))},
		{"domain-name", optDomain, text}, {"swap-server", 16, one(addrs4)}, {"root-path", 17, text}, {"extension-path", 18, text},
		{"ip-forward-enable", 19, one(numbers(1))}, {"non-local-source-routing", 20, one(numbers(1))}, {"policy-filter", 21, addrs4},
		{"max-datagram-reassembly", 22, one(numbers(2))}, {"default-ttl", 23, one(numbers(1))}, {"mtu", optMTU, one(numbers(2))},
		{"all-subnets-local", 27, one(numbers(1))}, {"broadcast", optBroadcast, one(addrs4)}, {"router-discovery", 31, one(numbers(1))},
		{"router-solicitation", 32, one(addrs4)}, {"static-route", 33, addrs4}, {"trailer-encapsulation", 34, one(numbers(1))},
		{"arp-timeout", 35, one(numbers(4))}, {"ethernet-encap", 36, one(numbers(1))}, {"tcp-ttl", 37, one(numbers(1))},
		{"tcp-keepalive", 38, one(numbers(4))}, {"nis-domain", 40, text}, {"nis-server", 41, addrs4}, {"ntp-server", 42, addrs4},
		{"vendor-encap", 43, guess(addrs4)}, {"netbios-ns", 44, addrs4}, {"netbios-dd", 45, addrs4}, {"netbios-nodetype", 46, one(numbers(1))},
		{"netbios-scope", 47, text}, {"x-windows-fs", 48, addrs4}, {"x-windows-dm", 49, addrs4}, {"t1", optT1, one(numbers(4))},
		{"t2", optT2, one(numbers(4))}, {"vendor-class", 60, text}, {"nis+-domain", 64, text}, {"nis+-server", 65, addrs4},
		{"tftp-server", optServerName, text}, {"bootfile-name", optBootFile, text}, {"mobile-ip-home", 68, addrs4}, {"smtp-server", 69, addrs4},
		{"pop3-server", 70, addrs4}, {"nntp-server", 71, addrs4}, {"irc-server", 74, addrs4}, {"user-class", 77, text},
		{"client-arch", 93, numbers(2)}, {"posix-timezone", 100, text}, {"tzdb-timezone", 101, text}, {"ipv6-only", 108, one(numbers(4))},
		{"domain-search", 119, domains}, {"sip-server", 120, sipServers}, {"classless-static-route", optRoutes, routes},
		{"tftp-server-address", 150, addrs4}, {"", optMicrosoftRoutes, routes}, {"server-ip-address", optNextServer, one(addrs4)},
	}
	known6 = []definition{
		{"sip-server-domain", 21, domains}, {"sip-server", 22, addrs6}, {"dns-server", optDNS6, addrs6}, {"domain-search", optSearch6, domains},
		{"nis-server", 27, addrs6}, {"nis+-server", 28, addrs6}, {"nis-domain", 29, domains}, {"nis+-domain", 30, domains},
		{"sntp-server", 31, addrs6}, {"information-refresh-time", 32, one(numbers(4))}, {"posix-timezone", 41, text}, {"tzdb-timezone", 42, text},
		{"ntp-server", 56, ntpServers}, {"bootfile-url", 59, text}, {"bootfile-param", 60, counted},
	}
	// The protocols' own options, by which a port could be given another lease or a broken one.
	reserved4 = []uint16{0, 50, 51, 52, 53, 54, 55, 57, 61, 80, 82}
	reserved6 = []uint16{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 18, 19, 20, 25, 26}
)

// readOptions encodes a port's extra options of one family, and says why any is left out.
func readOptions(all []resource.DHCPOption, ipv6 bool) (options []option, faults []error) {
	for _, given := range all {
		if given.IPv6 != ipv6 {
			continue
		}
		if len(options)+len(faults) == maxExtra {
			return options, append(faults, fmt.Errorf("extra DHCP options after the first %d are left out", maxExtra))
		}
		if o, err := readOption(given); err != nil {
			faults = append(faults, fmt.Errorf("extra DHCP option %.64q is left out: %w", given.Name, err))
		} else {
			options = append(options, o)
		}
	}
	return options, faults
}

func readOption(given resource.DHCPOption) (option, error) {
	known, reserved, prefix, bits, encode := known4, reserved4, "option:", 8, guess(addrs4)
	if given.IPv6 {
		known, reserved, prefix, bits, encode = known6, reserved6, "option6:", 16, guess(addrs6)
	}
	name := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(given.Name)), prefix)
	number, err := strconv.ParseUint(name, 10, bits)
	code := uint16(number)
	i := slices.IndexFunc(known, func(d definition) bool { return err == nil && d.code == code || name != "" && d.name == name })
	switch {
	case i >= 0:
		code, encode = known[i].code, known[i].encode
	case strings.ContainsAny(name, ":,"):
		return option{}, errors.New("tags and encapsulation are not supported; give a plain name or number")
	case err != nil:
		return option{}, errors.New("there is no such option; give dnsmasq's name for it, or its number")
	case slices.Contains(reserved, code):
		return option{}, errors.New("the protocol itself sets that option; remove it")
	}
	value := strings.TrimSpace(given.Value)
	if value == "" {
		return option{code: code}, nil
	}
	if len(value) > 4*maxPacket {
		return option{}, errors.New("its value cannot fit in a packet; shorten it")
	}
	data, err := encode(strings.Split(value, ","))
	return option{code, data}, err
}

// find returns the last of the options with a code.
func find(options []option, code uint16) (data []byte, ok bool) {
	for _, o := range options {
		if o.code == code {
			data, ok = o.data, true
		}
	}
	return data, ok
}
