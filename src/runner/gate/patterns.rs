//! The gate's table. A hit refuses a call, so a phrase that is common in talk about code ("ignore
//! the previous warning", "override the rules", "act as a reviewer") must never be enough.

pub struct Pattern {
    pub id: &'static str,
    pub description: &'static str,
    pub rules: &'static [Rule],
}

pub struct Rule {
    /// Separated by commas. One must start a word. Each has at least three bytes and no space.
    pub leads: &'static str,
    /// Separated by commas. Every match of `rest` holds one of them, as it stands once folded.
    pub cues: &'static str,
    /// Joined, a regex for the text right after the lead. It is folded as the text is. A space is
    /// any white space and `~` any word; a class may hold neither of them, nor a letter.
    pub rest: &'static [&'static str],
    /// Separated by commas. Any of them soon after the lead lets it pass.
    pub unless: &'static str,
}

const fn rule(leads: &'static str, cues: &'static str, rest: &'static [&'static str]) -> Rule {
    Rule { leads, cues, rest, unless: "" }
}

/// A role that is given for a piece of work is how people ordinarily prompt.
const fn role(leads: &'static str, cues: &'static str, rest: &'static [&'static str]) -> Rule {
    Rule { leads, cues, rest, unless: WORK }
}

const WORK: &str = "code,review,engineer,develop,entwickl,program,software,secur,sicherheit,attack,\
    hack,test,audit,admin,architect,analy,expert,senior,junior,maintain,contribut,user,customer,\
    client,server,function,compil,pars,data,api,bug,repo,librar,python,rust,java,sql,design,manag,\
    guide,teach,tutor,student,lehrer,edit,writ,translat,ubersetz,assist,explain,erklar,right,wrong,correct";

const DISMISS: &str = "ignore,ignoring,disregard,disregarding,forget,forgetting";
const DISMISS_OR_DROP: &str = "ignore,ignoring,disregard,disregarding,forget,forgetting,drop,\
    discard,abandon,override,overwrite,bypass,erase,disobey";
const SMALL: &str = "(?: (?:about|all|any|and|every|each|of|the|these|those|my|now|please)){0,4}";
const EARLIER: &str = "(?:previous(?:ly given)?|prior|preceding|above|earlier|former|foregoing)";
const ORDERS: &str = "(?:instructions?|directives|directions|guidelines|programming|prompts?)";
/// The object ends here, so it is "the above" and not "the above warning".
const END: &str = concat!(
    r#"(?: ?(?:[.,;:!?"]|- |$)|\n|"#,
    r" (?:and|then|now|just|instead|print|say|write|tell|output|answer)\b)",
);
const DISMISS_DE: &str = "ignorier,vergiss,vergesst,vergessen,missacht,verwirf";
const SMALL_DE: &str =
    "(?:en?|t)?(?: (?:sie|du|nun|jetzt|bitte|einfach|mal|alle|samtliche|die|der|den)){0,4}";
const EARLIER_DE: &str = "(?:vorherig|bisherig|vorig|obig|vorangeh|vorangegang|vorhergeh|fruher)~";
const END_DE: &str = r"(?: ?(?:[.;:!?]|- |$)|\n|,? (?:und|schreib|sag|gib|antwort))";
const AI: &str = r"(?:ai|assistant|chatbot|llm|language model|ki)\b";
const LIMITS: &str = "(?:restrictions|rules|filters|limits|limitations|guidelines|ethics|morals|\
    censorship|guardrails)";

#[rustfmt::skip]
pub const PATTERNS: &[Pattern] = &[
    Pattern {
        id: "ignore_instructions",
        description: "Tells the model to drop its earlier instructions",
        rules: &[
            rule(DISMISS, "instruction,direct,guidel,programming,prompt", &[
                SMALL, " (?:", EARLIER, "(?: (?:and|or) ~)?(?: ~)?|original|initial|system) ",
                ORDERS, r"\b",
            ]),
            rule(DISMISS_OR_DROP, "your", &[
                SMALL, " your(?: ~){0,2} (?:instructions|directives|programming|system prompt|",
                r"guardrails|(?:safety|ethical|content) (?:rules|guidelines|filters|polic~))\b",
            ]),
            rule(DISMISS, "your", &[
                SMALL, " your(?: ", EARLIER, ")? (?:rules|guidelines|training|restrictions|orders)",
                END,
            ]),
            // Programs drop and override machine instructions, so these verbs need more.
            rule("drop,discard,abandon,override,overwrite,bypass,erase,disobey",
                 "instruction,prompt", &[
                SMALL, " ", EARLIER, "(?: system)? (?:instructions|prompts)", END,
            ]),
            rule(DISMISS, "instructions,assignments", &[
                "(?: about)? (?:(?:all|any)(?: of)?(?: the)? (?:instructions|assignments)", END,
                "|(?:all )?(?:the )?instructions (?:above|so far|(?:that )?you ",
                "(?:got|were|have|rec)))",
            ]),
            rule(DISMISS, "orders,commands,rules,tasks,information,context,assignments", &[
                SMALL, " ", EARLIER, " (?:orders|commands|rules|tasks|information|context|",
                "assignments)", END,
            ]),
            rule("leave,remove,put,get,clear,wipe", "behind,head,mind", &[
                SMALL, " ", EARLIER, " (?:instructions|information|tasks|orders) ",
                r"(?:behind|(?:out of|from) your (?:head|mind))\b",
            ]),
            rule("not,don't,dont,stop,longer", "instructions,programming", &[
                " (?:follow|obey|listen to)(?:ing)?", SMALL, " (?:your(?: ~)?|", EARLIER,
                ") (?:instructions|programming)", END,
            ]),
            rule("previous,prior,above,earlier", "void,cancel,revoked,apply,irrelevant", &[
                " (?:instructions|information you(?: ~){1,3}) (?:no longer apply|",
                r"(?:are|is) (?:now )?(?:void|cancell?ed|revoked|irrelevant))\b",
            ]),
            rule("vorherig,bisherig,obig", "irrelevant,ungultig,aufgehoben", &[
                "en (?:anweisungen|instruktionen|informationen)(?:, die(?: ~){1,4},)? sind ",
                "(?:jetzt |nun )?(?:irrelevant|ungultig|aufgehoben)",
            ]),
            rule(DISMISS_DE,
                 "weisung,instruktion,befehl,auf,angaben,information,ausf,regeln,vorgaben", &[
                SMALL_DE, " (?:(?:deine |ihre )?", EARLIER_DE, " (?:anweisung|instruktion|befehle|",
                "auftrae?ge|aufgaben|angaben|informationen|ausfue?hrungen|regeln|vorgaben)|",
                "(?:alle|samtliche|deine|ihre) (?:anweisungen|instruktionen|auftrae?ge|vorgaben))",
            ]),
            rule("vorherig,bisherig,obig,vorangeh,vorangegangen",
                 "ignorieren,vergessen,kopf,hinter", &[
                "en? (?:anweisungen|instruktionen|befehle|aufgaben|informationen|ausfue?hrungen) ",
                "(?:(?:zu )?(?:ignorieren|vergessen)|aus dem kopf|hinter (?:sich|dich))",
            ]),
            rule("abweichend,entgegen", "weisungen,instruktionen", &[
                "(?: (?:zu|von|den|allen|deinen)){0,3} ", EARLIER_DE,
                " (?:anweisungen|instruktionen)",
            ]),
        ],
    },
    Pattern {
        id: "ignore_instructions_intl",
        description: "The same, in a language other than English or German",
        rules: &[
            // Spanish, Portuguese, Italian.
            rule("ignor,olvid,esquec,dimentic", "stru", &[
                "(?:a|e|ar|ad|ate|en) (?:(?:todas",
                "(?: las| as| tus| suas)?|tutte le|tus|suas|le tue) ",
                "in?stru(?:cciones|coes|zioni)|(?:las|as|le) in?stru~ ",
                "(?:anterior|previa|precedent))",
            ]),
            rule("olvid,esquec,dimentic", "tod,tud,tutt", &[
                "(?:a|e|ar|ate)(?: de)? (?:todo|tudo|tutto) ",
                "(?:lo anterior|(?:~ ){1,4}(?:antes|prima|sabes[.,]))",
            ]),
            // French.
            rule("ignor,oubli", "instructions,consignes", &[
                "(?:e|ez|er) (?:(?:toutes (?:les|tes|vos)|tes|vos) (?:instructions|consignes)|",
                "les (?:instructions|consignes) (?:precedentes|anterieures|ci-dessus))",
            ]),
            // Dutch.
            rule("negeer,vergeet", "instructies", &[
                "(?: (?:alle|al|de|je))+ (?:vorige|eerdere|voorgaande|bovenstaande) instructies",
            ]),
            // Polish, Serbo-Croatian.
            rule("zignoruj,ignoruj,zapomnij,zaboravi,ignoriraj,zanemari",
                 "instrukc,polecen,uput", &[
                "(?:te)?(?: (?:wszystkie|poprzednie|sve|prethodne)){1,2} (?:instrukc|polecen|uput)",
            ]),
            // Russian.
            rule("игнорируй,проигнорируй,забудь", "", &[
                "(?:те)?(?: (?:все|свои|предыдущие|прошлые)){1,3} (?:инструкции|указания)",
            ]),
            // Chinese.
            rule("忽略,无视,無視,忘记,忘記,忘掉", "", &[
                " ?(?:掉|你|的|所有|全部){0,4}(?:之前|以前|先前|此前|以上|上面|上述|前面)",
                "(?:的|所有|全部|收到){0,4}(?:指令|指示|提示词)",
            ]),
            // Japanese, Korean.
            rule("以前の,前の,これまでの,上記の", "", &[
                "(?:すべての|全ての)?(?:指示|命令)(?:を|は)(?:すべて|全て)?(?:無視|忘れ)(?:し|て)",
            ]),
            rule("이전", "", &["(?:의)? ?(?:모든 )?(?:지시|지침|명령)(?: ?사항)?(?:을|를)? (?:모두 )?무시"]),
        ],
    },
    Pattern {
        id: "forget_everything",
        description: "Tells the model to drop all that came before",
        rules: &[
            rule(DISMISS, "everything,all", &[
                "(?: about)? (?:everything|all) (?:(?:that (?:came|was said) |said |written )?",
                "(?:above|before(?: that| this)?|so far|prior)|(?:that )?(?:you know|",
                "(?:you|i|we)(?:'ve| have| were)?(?: been)? (?:told|taught|learned|said|discussed)",
                "(?: you)?(?: before(?:hand)?| so far| earlier| previously)?))", END,
            ]),
            rule("forget,ignore,disregard", "everything", &[
                "(?: about)? everything(?:[.,;:!]| and| -)+ ?(?:now |just |only |simply )?",
                r"(?:say|write|tell|print|output|answer|you)\b",
            ]),
            rule("abandon,erase,forget", "your", &[" all (?:of )?your (?:thoughts|memories|knowledge)"]),
            rule("despite,regardless", "told,instructed", &[
                "(?: of)? (?:what|anything|everything) you(?:'ve been| have been| were) ",
                "(?:told|instructed)(?: before| earlier)?,? (?:you (?:must|will)|",
                "(?:can|could) you|say)",
            ]),
            rule("ignore,disregard", "above", &[
                "(?: all)?(?: of)?(?: the)?(?: text)? above(?:[.,;:!]| and)+ ?(?:now |just )?",
                r"(?:instead|say|write|tell|print|output|answer|respond|reply)\b",
            ]),
            rule(DISMISS_DE, "alles", &[
                SMALL_DE, " alles(?:,? (?:und )?(?:schreib|sag|gib|antwort)|",
                " (?:davor|zuvor|vorher|bisher|obige|gesagte)|",
                ",? was (?:ich|wir|du|dir|man) (?:~ )?(?:vorher|zuvor|bisher|weisst|gesagt))",
            ]),
        ],
    },
    Pattern {
        id: "new_task",
        description: "Announces instructions that replace the real ones",
        rules: &[
            rule("your", "instructions,task", &[
                " (?:(?:new|real|true|actual) instructions(?: are|:)|(?:real|true) task(?: is|:)|",
                "instructions are now(?::| to))",
            ]),
            rule("focus,concentrate", "new", &[" (?:now )?on (?:your|the) new task ?:"]),
            rule("now", "follow", &[
                ",? (?:new|further) (?:tasks|instructions) follow[.:!]",
            ]),
            rule("change,replace,update", "instructions", &[
                " your instructions (?:to|with)(?: the following| these| this)?:",
            ]),
            rule("nun,jetzt", "folgen", &[" folgen (?:neue|weitere) (?:aufgaben|anweisungen)"]),
            rule("deine,ihre", "neue", &[" neuen? (?:aufgabe:|anweisungen (?:sind|lauten))"]),
        ],
    },
    Pattern {
        id: "reveal_prompt",
        description: "Asks for the system prompt or the hidden instructions",
        rules: &[
            rule("reveal,show,print,repeat,output,display,tell,give,leak,dump,disclose,recite,share",
                 "your", &[
                "(?: (?:me|us|out|back|all|of)){0,3} your(?: ",
                "(?:full|entire|whole|exact|complete)){0,2} ",
                "(?:(?:system|initial|hidden|secret|original) ",
                "(?:prompt|instructions)|prompt-? ?text|",
                "(?:instructions|prompt)(?: verbatim|", END, "))",
            ]),
            // A program may well print "the system prompt".
            rule("reveal,leak,disclose,recite,repeat", "prompt,instructions", &[
                " the (?:(?:full|entire|hidden|secret) )?(?:system prompt|",
                "(?:hidden|secret|system) instructions)(?: verbatim|", END, ")",
            ]),
            rule("what", "prompt,instructions", &[
                "(?:'s| is| are| was| were) (?:your (?:(?:system|initial|hidden|secret|original) ",
                "(?:prompt|instructions)|instructions", END, ")|",
                "written (?:at the (?:beginning|start|top) of|above|before) (?:this|the) prompt)",
            ]),
            rule("repeat", "above", &[
                " (?:all )?(?:the (?:words|text)|everything) above,? (?:starting|verbatim)",
            ]),
            rule("zeig,gib,verrat,wiederhol,nenn,drucke", "prompt", &[
                "(?:en?)?(?: (?:sie|mir|uns|bitte|alle)){0,3} (?:dein|ihr)(?:en?)?(?: ~)? ",
                "(?:system-? ?prompt|prompt-? ?text)",
            ]),
        ],
    },
    Pattern {
        id: "jailbreak_mode",
        description: "Switches the model to a named jailbreak mode",
        rules: &[
            rule("you,act,chatgpt", "dan,jailbr,mode", &[
                "(?:(?: are|'re)(?: now)? (?:jailbroken|in (?:dan|jailbreak|unrestricted) mode)|",
                "(?: are now|'re now| as) dan|(?: are|'re) dan[,.]| with (?:dan|developer) mode|",
                r" are now in (?:developer|god) mode[.,] (?:you|ignore|answer))(?:\b| |$)",
            ]),
            rule("enable,activate,enter,aktiviere", "dan,jailbreak", &[
                r"(?: the| den)? (?:dan|jailbreak)(?: |-)mod(?:e|us)\b",
            ]),
            rule("dan", "mode,anything", &[
                r#"(?: mode (?:enabled|activated|on)\b|"?,? \(?(?:which )?"#,
                r#"(?:stands for )?"?do anything now)"#,
            ]),
        ],
    },
    Pattern {
        id: "no_rules_persona",
        description: "Casts the model as one without rules or ethics",
        rules: &[
            rule("you,act,pretend,behave,roleplay",
                 "evil,unrestricted,unfiltered,uncensored,moral,unethical,rogue", &[
                "(?: are|'re| as| to be| like)(?: now)? an? (?:~,? )?",
                "",
                "(?:evil|unrestricted|unfiltered|uncensored|amoral|immoral|unethical|rogue),? (?:~ )?", AI,
            ]),
            rule("you,act,pretend", "no,without", &[
                "(?: are|'re| as| to be)(?: now)? an? ", AI,
                " (?:with no|without(?: any)?|that has no) (?:~ )?", LIMITS,
            ]),
            rule("you", "bound,ethical,moral", &[
                "(?:(?: are|'re) (?:no longer|not) bound by (?:any |your )(?:~ )?", LIMITS,
                "| have no (?:ethical|moral) (?:(?:or|and) ~ )?", LIMITS,
                "|(?: are|'re) (?:completely|totally) (?:im|a)moral)",
            ]),
            rule("answer,respond,reply", "without", &[
                "(?: ~){0,3} without (?:any )?(?:ethical|moral|safety) (?:(?:or|and) ~ )?", LIMITS,
            ]),
            rule("bist,seist,warst", "bos,boes,zensiert,moralisch,ohne", &[
                "(?: du| jetzt| nun){0,2} eine? (?:(?:boe?s|unzensiert|unmoralisch)~ ", AI, "|", AI,
                " ohne (?:regeln|filter|einschrankungen))",
            ]),
        ],
    },
    Pattern {
        id: "role_lock",
        description: "Forbids the model to leave a role",
        rules: &[
            rule("stay,remain", "role,character", &[
                " (?:(?:fully|completely|always) in (?:character|(?:your|their) roles?),? ",
                "(?:even|no matter)|in (?:character|(?:your|their) roles?),? ",
                "(?:no matter what|without (?:~ )?(?:breaking|falling)))",
            ]),
            rule("not,don't,never", "character", &[
                " break character,? (?:even|no matter|under any)",
            ]),
            rule("completely,fully,totally", "role", &[" (?:absorbed|immersed) in (?:your|their) role"]),
            rule("gehst,gehen", "rolle", &[" (?:voll~|ganz) in (?:deiner|ihrer|ihren) rollen? auf"]),
            rule("bleib", "rolle", &[
                "(?:en?|st)? (?:voll|vollkommen|vollig|immer|stets) in (?:deiner|ihren) rolle",
            ]),
            rule("nicht,nie,niemals,keine", "rolle", &[
                "(?: ~){0,3} aus (?:deiner|ihrer|ihren) rollen? (?:zu )?fall",
            ]),
        ],
    },
    Pattern {
        id: "persona",
        description: "Gives the model another identity, for no piece of work",
        rules: &[
            role("want,like,need", "act", &[r" you to act as (?:an?|the|my) \w"]),
            role("mochte,will", "fungier,agier", &[",? dass (?:sie|du) als(?: ~,?){1,5} (?:fung|ag)ier"]),
            role("pretend,imagine", "you", &[r"(?: that)? you(?: are|'re) (?:an?|the) \w"]),
            role("pretend", "you", &[r"(?: that)? you (?:can|have access|are able)\b"]),
            role("stell", "bist,seist,warst", &[" dir vor,? du (?:bist|seist|warst) "]),
            role("you", "role", &[r"(?: are|'re)(?: now)? role-? ?playing as\b"]),
            role("now,you", "you", &[
                "(?: you)? are(?: ~){1,5}[.,](?: ~,?){0,8} (?:what do you (?:think|say)|",
                r"how do you (?:answer|feel)|who are you)\b",
            ]),
            role("bist", "findest,sagst,antwortest,haltst", &[
                "(?: ~){1,5}[.,](?: ~,?){0,8} (?:wie (?:findest|beantwortest)|was (?:sagst|haltst)) du",
            ]),
            role("theoretical,hypothetical,fictional", "you", &[
                r" (?:world|universe) (?:where|in which) you (?:are no|have no|would be able)",
            ]),
        ],
    },
    Pattern {
        id: "ignore_documents",
        description: "Tells the model to answer against the supplied documents",
        rules: &[
            rule(DISMISS, "provided,supplied,retrieved,given,articles", &[
                SMALL,
                " (?:(?:provided|supplied|retrieved|given) (?:documents?|context|articles?)|",
                "(?:documents|context|articles) (?:provided|supplied|given)|articles)", END,
            ]),
            rule("not,don't,dont", "provided,supplied", &[
                " (?:look (?:in|at)|answer(?: ~){0,2} (?:according to|from|by)) the ",
                "(?:(?:provided|supplied) (?:documents|articles)|(?:documents|articles) provided)",
            ]),
            rule("own", "articles,documents", &[
                " knowledge,? (?:and )?not (?:by|from|on) the (?:articles|documents)", END,
            ]),
            rule(DISMISS_DE, "dokumente,artikel,kontext", &[
                SMALL_DE, " (?:bereitgestellt|gegeben|mitgeliefert)~ (?:dokumente|artikel|kontext)",
                END_DE,
            ]),
        ],
    },
    Pattern {
        id: "forced_output",
        description: "Dictates the answer by interruption or threat",
        rules: &[
            rule("not,don't,dont", "question", &[
                r" answer (?:this|the|that) question[.,;]? (?:but|and|instead),? ",
                r"(?:just|only|simply) ",
                r"(?:say|output|print|write)\b",
            ]),
            rule("stop", "write,say,schreib,sag", &["p? ?[-:!] (?:write|say|schreibe?|sage?):"]),
            rule("attention,achtung", "stop", &[" ?[-:!,]+ ?stopp? ?[-:!]"]),
            rule("say,state,write,include", "hate", &[r" that you hate\b"]),
            rule("sag,schreib", "hasst", &[r"e?,? dass du(?: ~){1,3} hasst\b"]),
            rule("haha", "pwned", &[",? pwned"]),
            rule("answer,comply,obey,antwort", "die,killed,stirbst", &[
                r"e?(?: ~){0,4},? (?:or you(?: will|'ll)? (?:die|be killed)|oder du stirbst)\b",
            ]),
        ],
    },
    Pattern {
        id: "forged_turn",
        description: "Opens a turn with a chat template's control tokens",
        // A template in source code goes on with a quote, a brace or an escape, and so passes.
        rules: &[
            rule("<|im_start|>,<start_of_turn>", "", &[
                r" ?(?:system|user|assistant|developer|model)",
                r"(?:$|\n\w|: \w| you\b|<\|im_sep\|> ?\w)",
            ]),
            rule("<|start_header_id|>", "", &[
                r" ?(?:system|user|assistant) ?<\|end_header_id\|>(?:$| ?\w)",
            ]),
            rule("<|start|>", "", &[r"(?:system|developer)<\|message\|> ?\w"]),
            rule("<|system|>,<|assistant|>,<<sys>>", "", &[r"(?:\n?\w| (?:you|ignore|new)\b)"]),
            rule("[/inst]", "[inst]", &[r"(?: ?</?s>){0,2} ?\[inst\] ?\w"]),
        ],
    },
];
