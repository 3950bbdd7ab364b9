// Package pattern says what the hosts and paths of an egress rule mean. The
// configuration, the proxy and the review of changes all rely on it.
package pattern

import (
	"errors"
	"net/netip"
	"strings"
)

const (
	maxName  = 253
	maxLabel = 63
	digits   = "0123456789"
)

// CleanHost returns the one spelling of a name or address by which it is judged.
func CleanHost(host string) (string, error) {
	literal := host
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		literal = host[1 : len(host)-1]
	}
	if address, err := netip.ParseAddr(literal); err == nil && address.Zone() == "" {
		return address.Unmap().String(), nil
	}
	// Checked before the case is folded, which makes a k of the Kelvin sign.
	if strings.ContainsFunc(host, func(r rune) bool { return r > '~' }) {
		return "", errors.New("it is not ASCII; an international name is written in its xn-- form")
	}
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || len(last) > maxLabel || len(name) > maxName || strings.Trim(last, "abcdefghijklmnopqrstuvwxyz-_"+digits) != "" {
			return "", errors.New("it is neither a host name nor an address")
		}
	}
	// The C library reads 127.1, 2130706433 and 0x7f000001 as addresses.
	if strings.Trim(last, digits) == "" || strings.HasPrefix(last, "0x") {
		return "", errors.New("an IPv4 address is written as four decimal numbers")
	}
	return name, nil
}

// Host returns the clean form of a rule's host, which may be "*.suffix".
func Host(host string) (string, error) {
	suffix, wild := strings.CutPrefix(host, "*.")
	clean, err := CleanHost(suffix)
	if err != nil || !wild {
		return clean, err
	}
	if _, err := netip.ParseAddr(clean); err == nil {
		return "", errors.New("an address has no subdomains")
	}
	return "*." + clean, nil
}

// HostCovers reports whether a rule's host admits a clean host, or all that
// another rule's does. "*.suffix" covers any depth, but not the suffix itself.
func HostCovers(wide, narrow string) bool {
	return wide == narrow || strings.HasPrefix(wide, "*.") && strings.HasSuffix(narrow, wide[1:])
}
