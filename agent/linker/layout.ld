/* Keeps the code of each feature together. Linux maps a program in blocks of 64 KiB around what runs, so
 * code that never runs is resident all the same if it lies among code that does.
 *
 * A section whose name ends in `.if.FEATURE` is left out of the memory ceiling of a config without that
 * feature: see `src/budget/code.rs`. The first pattern that fits takes a function. A mangled name has
 * `3cli` for the module of a function, and `..cli..` for that of a type. `bench/run ceiling` checks the result.
 */
SECTIONS {
  /* What every agent runs, though a later pattern would fit. The compiler makes one function of all the
   * destructors that are alike, under the name of any of them. */
  .text.always : {
    *(.text.*drop_in_place* .text.*4drop4Drop* .text.*5alloc7raw_vec*)
    *(.text.*weir_core5types* .text.*weir_core..types..*)
    *(.text.*weir_agent3cli4main* .text.*weir_agent3cli3run* .text.*clap_builder..derive..*)
    *(.text.*weir_agent10connectors*4read17* .text.*4http3uri*)
    *(.text.*encoding_rs5utf_8* .text.*encoding_rs8Encoding* .text.*toml..de..* .text.*smallsort*insert*)
    *(.text.*4ring6digest* .text.*4ring8polyfill*) *libring*:*sha256*(.text* .rodata*) *libring*:*cpu_*(.text*)
  }
  .text.if.state : {
    *(.text.*weir_core* .text.*weir_engine5saved* .text.*5nodes4rule3run*serde*)
    *(.text.*4rule3run8analytic* .text.*4rule3run7waiting* .text.*4rule3run9windowing*)
    *(.text.*4rule3run7results* .text.*4rule3run7pairing* .text.*4rule3run8calendar*)
    *(.text.*5nodes5alarm* .text.*5nodes6rollup* .text.*5nodes5table*)
  }
  .text.if.modbus : { *(.text.*modbus* .text.*serialport* .text.*tokio_serial* .text.*mio_serial*) }
  .text.if.opcua : {
    *(.text.*opcua* .text.*_ZN3rsa* .text.*$rsa..* .text.*num_bigint* .text.*x509_cert* .text.*_ZN3der*)
  }
  .text.if.http : { *(.text.*hyper* .text.*4http6config* .text.*10connectors4http* .text.*_ZN4http*) }
  .text.if.tls : {
    *(.text.*rustls* .text.*webpki* .text.*_ZN4ring* .text.*$ring..* .text.*3net3tls*) *libring*:*(.text*)
  }
  /* The other commands, and the standard library's backtraces, which the agent's panic hook never asks for. */
  .text.if.commands : {
    *(.text.*weir_agent3cli* .text.*weir_agent..cli..* .text.*clap_complete* .text.*clap_mangen*)
    *(.text.*indicatif* .text.*_ZN7console*)
    *(.text.*12backtrace_rs* .text.*5gimli[0-9]* .text.*9addr2line[0-9]* .text.*14rustc_demangle[0-9]*)
  }
  /* What only some agents run, where the config does not tell which. */
  .text.seldom : {
    *(.text.*weir_engine9functions* .text.*regex_lite* .text.*4sha2* .text.*4libm* .text.*4jiff3fmt7strtime*)
    *(.text.*..nodes..alarm..* .text.*..nodes..rollup..* .text.*..nodes..table..* .text.*3sql6window*)
    *(.text.*encoding_rs* .text.*weir_agent5files* .text.*weir_agent..files..* .text.*csv_core*)
    *(.text.*sparkplug* .text.*4mqtt4edge* .text.*..mqtt..edge..* .text.*prost* .text.*influx* .text.*senml*)
    *(.text.*miniz_oxide* .text.*flate2* .text.*12clap_builder6output* .text.*12clap_builder5error*)
    *(.text.*4core5slice4sort* .text.*core..fmt..Debug* .text.*serde_json..de..* .text.*10serde_json2de*)
    *(.text.*serde_core..de..* .text.*10serde_core2de*)
  }
} INSERT AFTER .text;

SECTIONS {
  /* Only a command can be told to read Chinese, Japanese or Korean. */
  .rodata.if.commands : { *(.rodata.*encoding_rs*) }
  .rodata.if.tls : { *libring*:*(.rodata*) }
} INSERT AFTER .rodata;
