package main

import (
	"maps"
	"slices"
	"strings"
)

// A screen follows what a program has told the terminal, as far as that is needed
// to put a question on it and then give it back.
type screen struct {
	// commanded is whether the program has sent more than text.
	commanded bool
	alternate bool
	// modes has those of plainModes that the program has changed, as it set them.
	modes map[string]byte
	// region is the sequence that set the lines that scroll.
	region string
	// kitty is whether the program has used kitty's keyboard protocol.
	kitty bool
	// unfinished is the start of a sequence whose end is still to come.
	unfinished []byte
}

// plainModes says how private modes must be set for a question: 'h' is on. Most
// make the terminal report the mouse, the focus and the like as if they were keys.
var plainModes = map[string]byte{
	"7": 'h', "25": 'h', "9": 'l', "1000": 'l', "1002": 'l', "1003": 'l', "1004": 'l', "1006": 'l', "1007": 'l', "1015": 'l',
	"2004": 'l', "2026": 'l', "2031": 'l', "2048": 'l',
}

const (
	// endSequence ends whatever sequence a program has left unfinished.
	endSequence = "\x18\x1b\\"
	toAlternate = "\x1b[?1049h"
	toMain      = "\x1b[?1049l"
)

func (s *screen) follow(p []byte) {
	const enquiry, bell, cancel, escape, firstC1, lastC1, maxSequence = 0x05, 0x07, 0x18, 0x1b, 0x80, 0x9f, 4096
	for _, b := range p {
		s.commanded = s.commanded || b == enquiry || b == escape || firstC1 <= b && b <= lastC1
		ended := false
		switch {
		case b == escape:
			s.unfinished = s.unfinished[:0]
		case len(s.unfinished) == 0:
			continue
		case len(s.unfinished) == 1:
			ended = strings.IndexByte("[]P_^X()", b) < 0
		case s.unfinished[1] == '[' && '@' <= b && b <= '~':
			s.control(string(s.unfinished[2:]), b)
			ended = true
		default:
			ended = b == bell || b == cancel || s.unfinished[1] == '(' || s.unfinished[1] == ')'
		}
		if ended {
			s.unfinished = s.unfinished[:0]
		} else if len(s.unfinished) < maxSequence {
			s.unfinished = append(s.unfinished, b)
		}
	}
}

func (s *screen) control(parameters string, final byte) {
	numbers, private := strings.CutPrefix(parameters, "?")
	switch {
	case private && (final == 'h' || final == 'l'):
		for mode := range strings.SplitSeq(numbers, ";") {
			if mode == "47" || mode == "1047" || mode == "1049" {
				s.alternate = final == 'h'
			} else if plain, ok := plainModes[mode]; ok && final == plain {
				delete(s.modes, mode)
			} else if ok {
				s.modes[mode] = final
			}
		}
	case final == 'r' && strings.Trim(parameters, "0123456789;") == "":
		s.region = "\x1b[" + parameters + "r"
	case final == 'u' && strings.IndexAny(parameters, ">=") == 0:
		s.kitty = true
	}
}

// reset returns what gives the terminal back to a shell, however the program ended.
func (s *screen) reset() string {
	text := endSequence
	if s.alternate {
		text += toMain
	}
	return text + "\x1b[?9;1000;1002;1003;1004;1006;1015;2004;2026;2031;2048l\x1b[0m\x1b[?25h"
}

// makeRoom returns what clears the way for a question, and what undoes that. The
// question goes on whichever of the terminal's two screens the program does not
// use, but only the main one scrolls back. redraw is whether the program's own
// picture is lost.
func (s *screen) makeRoom(fits bool) (enter, leave string, redraw bool) {
	const save, restore, wholeRegion = "\x1b7", "\x1b8", "\x1b[r"
	switch {
	case !s.commanded:
		return "\r\n", "", false
	case s.alternate:
		enter, leave, redraw = toMain+save+wholeRegion+restore+"\r\n", toAlternate+s.region, true
	case fits:
		enter, leave = toAlternate+wholeRegion+"\x1b[H", s.region+toMain
	default:
		enter, leave, redraw = save+wholeRegion+restore+"\r\n", save+s.region+restore, true
	}
	enter = endSequence + enter + "\x1b[0m\x1b(B\x0f\x1b[J"
	if s.kitty {
		enter, leave = enter+"\x1b[>0u", "\x1b[<u"+leave
	}
	for _, mode := range slices.Sorted(maps.Keys(s.modes)) {
		enter += "\x1b[?" + mode + string(plainModes[mode])
		leave += "\x1b[?" + mode + string(s.modes[mode])
	}
	return enter, leave + string(s.unfinished), redraw
}
