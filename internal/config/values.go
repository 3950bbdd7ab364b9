package config

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/internal/fault"
)

// Duration is a positive length of time, written as "10s", "2m" or "30d".
// It is a struct so that TOML cannot fill it from a number without a unit.
type Duration struct{ time.Duration }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	value, scale := string(text), int64(1)
	if days, ok := strings.CutSuffix(value, "d"); ok {
		value, scale = days+"h", 24
	}
	parsed, err := time.ParseDuration(value)
	if err != nil || parsed <= 0 || int64(parsed) > math.MaxInt64/scale {
		return fault.Errorf("%q is not a positive length of time", text).Hint("write it with a unit, as \"10s\", \"5m\", \"2h\" or \"30d\"")
	}
	d.Duration = time.Duration(int64(parsed) * scale)
	return nil
}

// Size is a positive number of bytes, written as "512MiB" or "2GB".
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	units := map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}
	value := strings.ToLower(string(text))
	unit := strings.TrimLeft(value, "0123456789._")
	number, err := strconv.ParseFloat(strings.TrimSuffix(value, unit), 64)
	bytes := number * units[strings.TrimSpace(unit)]
	if err != nil || bytes < 1 || bytes > 1<<60 {
		return fault.Errorf("%q is not a positive size", text).Hint("write it as \"64KiB\", \"512MiB\" or \"2GiB\"")
	}
	*s = Size(bytes)
	return nil
}

func (s Size) String() string {
	unit := 0
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for s != 0 && s%1024 == 0 && unit < len(units)-1 {
		s, unit = s/1024, unit+1
	}
	return strconv.FormatInt(int64(s), 10) + units[unit]
}

func oneOf(key, value string, valid ...string) error {
	if slices.Contains(valid, value) {
		return nil
	}
	return fault.Errorf("%s cannot be %q", key, value).Hintf("use one of %s", strings.Join(valid, ", "))
}

func within[T cmp.Ordered](key string, value, least, most T) error {
	if value >= least && value <= most {
		return nil
	}
	return fault.Errorf("%s cannot be %v", key, value).Hintf("use a value from %v to %v", least, most)
}

// validName keeps a name safe in paths, URLs and messages.
func validName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
	if name == "" || len(name) > 64 || strings.Trim(name, allowed) != "" || name[0] == '.' || name[0] == '-' {
		return fault.Errorf("%q cannot be a name", name).
			Hint("use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit")
	}
	return nil
}

func validVariable(name string) error {
	if name == "" || strings.ContainsAny(name, "=\x00 \t\r\n") {
		return fault.Errorf("%q cannot be the name of a variable", name).Hint("use letters, digits and underscores")
	}
	return nil
}
