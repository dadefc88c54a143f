package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"
)

// transportURL checks the outline of the URL. No error quotes any of it: after a stray character, a
// piece of the password can stand anywhere.
func transportURL(field *string) value {
	return parsed("URL", field, func(s string) (string, error) {
		scheme, rest, _ := strings.Cut(s, "://")
		scheme = fold(scheme)
		if scheme != "rabbit" && scheme != "kombu" {
			return "", errors.New("only RabbitMQ is supported; write it like rabbit://user:password@host:5672/")
		}
		malformed := errors.New("write it on one line like rabbit://user:password@host:5672/, with any / ? # , or space in a password percent-encoded")
		hosts := rest
		if end := strings.IndexAny(rest, "/?"); end >= 0 {
			hosts = rest[:end]
			if strings.Contains(rest[end:], "@") && !strings.Contains(hosts, "@") && strings.Contains(hosts, ":") {
				return "", malformed
			}
		}
		if strings.ContainsAny(rest, "#\n") {
			return "", malformed
		}
		for _, host := range items(hosts) {
			host = host[strings.LastIndex(host, "@")+1:]
			if _, number, ok := strings.Cut(host[strings.LastIndex(host, "]")+1:], ":"); ok {
				if _, err := parseInt(number, 1, math.MaxUint16); err != nil {
					return "", malformed
				}
			}
		}
		return "rabbit://" + rest, nil
	}).orDefault()
}

// applyQuery lets the query of transport_url override [oslo_messaging_rabbit].
func (c *Config) applyQuery() error {
	s := c.settings
	_, query, _ := strings.Cut(c.RPC.TransportURL, "?")
	var faults []error
	number := 0
	for item := range strings.SplitSeq(query, "&") {
		if item == "" {
			continue
		}
		number++
		name, raw, _ := strings.Cut(item, "=")
		o := s.byKey[key(rabbitGroup, fold(name))]
		value, err := url.QueryUnescape(raw)
		switch {
		case o == nil || err != nil:
			err = fmt.Errorf("item %d of its query is not name=value for an option of [%s]", number, rabbitGroup)
		case o.support == noEffect || value == "":
			continue
		case o.value.set(value) == nil:
			o.inQuery = true
			continue
		case o.support == refused:
			err = fmt.Errorf("this agent cannot honour %s in its query: %s", o.name, o.help)
		default:
			err = fmt.Errorf("%s in its query has a bad value; expected: %s", o.name, o.value.kind)
		}
		faults = append(faults, s.fault(s.byKey[key(defaultGroup, "transport_url")], err))
	}
	return errors.Join(faults...)
}
